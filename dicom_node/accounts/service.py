"""Manages users, login attempts and sessions."""

import hashlib
import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from dicom_node.accounts.passwords import hash_password, verify_password
from dicom_node.accounts.person_names import parse_person_name
from dicom_node.accounts.roles import EXTERNAL_LOGIN_SEPARATOR, UserRole
from dicom_node.storage.store import Store
from dicom_node.storage.tables import AuditAction, FailedLogin, User, UserSession
from processing.core.errors import InputError

LOGIN_PATTERN = re.compile(r"[\w.@-]{1,64}")
THROTTLE_WINDOW_SECONDS = 900
MAX_ATTEMPTS_PER_LOGIN_AND_ADDRESS = 5
MAX_ATTEMPTS_PER_LOGIN = 25
MAX_ATTEMPTS_PER_ADDRESS = 50
MAX_SESSION_SECONDS = 12 * 3600
SESSION_UPDATES_PER_TIMEOUT = 30
"""A session's time of last use is written at most this often per idle timeout."""
TOKEN_BYTES = 32


class LoginThrottledError(InputError):
    """Raised after too many failed attempts for a login or from an address within THROTTLE_WINDOW_SECONDS."""


class StaleAccountError(InputError):
    """Raised when a change to a user is based on roles that the user no longer has."""


@dataclass(frozen=True)
class AccountService:
    store: Store
    idle_timeout_seconds: float

    def add_user(self, actor: str, login: str, name: str, roles: Collection[UserRole], password: str | None) -> None:
        """Create a user, audited as `actor`. If `password` is None, the user can log in only by a one-time link."""
        login = normalize_login(login)
        if not LOGIN_PATTERN.fullmatch(login):
            raise InputError(f"invalid login {login!r}: use 1 to 64 letters, digits, or . _ @ -")
        user = User(login=login, name=parse_person_name(name), roles=sorted(set(roles)))
        user.password_hash = None if password is None else hash_password(password)
        with self.store.open_transaction() as session:
            if session.get(User, login):
                raise InputError(f"the user {login} exists already")
            session.add(user)
            detail = f"added {login} as {', '.join(user.roles)}"
            self.store.add_audit_entry(session, AuditAction.ACCOUNT, None, actor, detail)

    def update_user(
        self,
        actor: str,
        login: str,
        *,
        password: str | None = None,
        roles: Collection[UserRole] | None = None,
        name: str | None = None,
        expected_roles: Collection[UserRole] | None = None,
    ) -> None:
        """Set `password`, `roles` and `name` unless they are None, and delete the user's sessions and failed attempts.

        Raise StaleAccountError if `expected_roles` is given, and differs from the user's current roles.
        """
        if EXTERNAL_LOGIN_SEPARATOR in login:
            raise InputError(f"{login} logs in by single sign-on; change the name and groups at the provider")
        password_hash = None if password is None else hash_password(password)
        with self.store.open_transaction() as session:
            user = session.get(User, normalize_login(login), with_for_update=True)
            if not user:
                raise InputError(f"there is no user {login!r}")
            if expected_roles is not None and set(expected_roles) != set(user.roles):
                raise StaleAccountError(f"nothing was saved: the roles of {user.login} have changed; reload the page")
            changes = []
            if password_hash:
                user.password_hash = password_hash
                changes.append("new password")
            if name is not None:
                user.name = parse_person_name(name)
                changes.append("new name")
            if roles is not None:
                user.roles = sorted(set(roles))
            changes.append(", ".join(user.roles) or "disabled")
            session.execute(delete(UserSession).filter_by(login=user.login))
            session.execute(delete(FailedLogin).filter_by(login=_compute_digest(user.login)))
            detail = f"changed {user.login}: {'; '.join(changes)}"
            self.store.add_audit_entry(session, AuditAction.ACCOUNT, None, actor, detail)

    def list_users(self) -> list[User]:
        with self.store.open_read_session() as session:
            return list(session.scalars(select(User).order_by(User.login)))

    def verify_credentials(self, login: str, password: str, address: str) -> User | None:
        """Audit a login attempt, and return the user if `password` is correct and the user has a role.

        The attempt counts as failed until it is verified, so that concurrent attempts cannot exceed the limits.
        """
        login = normalize_login(login)
        login_digest = _compute_digest(login)
        with self.store.open_transaction() as session:
            _record_attempt(session, login_digest, address, self.store.get_time())
            user = session.get(User, login)
        is_valid = verify_password(user.password_hash if user and user.roles else None, password)
        with self.store.open_transaction() as session:
            if is_valid:
                session.execute(delete(FailedLogin).filter_by(login=login_digest, address=address))
            # An unknown login is not stored, because it may be a password typed into the wrong field.
            actor = login if user else "an unknown name"
            outcome = "accepted" if is_valid else "refused"
            self.store.add_audit_entry(session, AuditAction.LOGIN, None, actor, f"{outcome} from {address}")
        return user if is_valid else None

    def create_session(self, login: str, *, as_link: bool = False) -> str:
        """Return a new session token or, if `as_link`, a token for `redeem_link`. Only its digest is stored."""
        token = secrets.token_urlsafe(TOKEN_BYTES)
        now = self.store.get_time()
        with self.store.open_transaction() as session:
            session.execute(delete(UserSession).where(UserSession.started < now - MAX_SESSION_SECONDS))
            session.add(UserSession(digest=_compute_digest(token), login=login, is_link=as_link, started=now, used=now))
        return token

    def redeem_link(self, link_token: str) -> str | None:
        """Exchange `link_token` for a session token. Return None if it is unknown, expired or already redeemed."""
        delete_link = (
            delete(UserSession)
            .filter_by(digest=_compute_digest(link_token), is_link=True)
            .where(UserSession.started > self.store.get_time() - MAX_SESSION_SECONDS)
            .returning(UserSession.login)
        )
        with self.store.open_transaction() as session:
            login = session.scalar(delete_link)
            if not login:
                return None
            self.store.add_audit_entry(session, AuditAction.LOGIN, None, login, "by a one-time link")
        return self.create_session(login)

    def authenticate_session(self, token: str, *, extend_session: bool) -> User | None:
        """Return the user of the unexpired session `token`, and restart its idle timeout if `extend_session`."""
        now = self.store.get_time()
        digest = _compute_digest(token)
        query = (
            select(User, UserSession.used)
            .join(UserSession)
            .filter_by(digest=digest, is_link=False)
            .where(UserSession.used > now - self.idle_timeout_seconds, UserSession.started > now - MAX_SESSION_SECONDS)
        )
        with self.store.open_read_session() as session:
            row = session.execute(query).first()
        if not row:
            return None
        user, last_used_at = row
        if extend_session and now - last_used_at > self.idle_timeout_seconds / SESSION_UPDATES_PER_TIMEOUT:
            with self.store.open_transaction() as session:
                if user_session := session.get(UserSession, digest):
                    user_session.used = now
        return user

    def delete_session(self, token: str) -> None:
        with self.store.open_transaction() as session:
            session.execute(delete(UserSession).filter_by(digest=_compute_digest(token)))


def _record_attempt(session: Session, login_digest: str, address: str, now: float) -> None:
    """Add a failed attempt, or raise LoginThrottledError if the recent attempts have reached a limit."""
    session.execute(delete(FailedLogin).where(FailedLogin.time < now - THROTTLE_WINDOW_SECONDS))
    query = select(FailedLogin).where((FailedLogin.login == login_digest) | (FailedLogin.address == address))
    attempts = session.scalars(query).all()
    attempts_for_login = [attempt for attempt in attempts if attempt.login == login_digest]
    if (
        len(attempts_for_login) >= MAX_ATTEMPTS_PER_LOGIN
        or sum(attempt.address == address for attempt in attempts) >= MAX_ATTEMPTS_PER_ADDRESS
        or sum(attempt.address == address for attempt in attempts_for_login) >= MAX_ATTEMPTS_PER_LOGIN_AND_ADDRESS
    ):
        raise LoginThrottledError(f"too many attempts; try again in {THROTTLE_WINDOW_SECONDS // 60} minutes")
    session.add(FailedLogin(time=now, login=login_digest, address=address))


def normalize_login(login: str) -> str:
    return login.strip().casefold()


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

"""Routes for logging in and out, and for managing passwords and users."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from dicom_node.accounts.passwords import MAX_PASSWORD_LENGTH
from dicom_node.accounts.roles import UserRole
from dicom_node.accounts.service import normalize_login
from dicom_node.web.authentication import (
    AdminUser,
    AuthenticatedUser,
    delete_session_cookie,
    get_client_address,
    get_session_token,
    set_session_cookie,
)
from dicom_node.web.dependencies import AccountServiceDependency

router = APIRouter()
Login = Annotated[str, Field(max_length=200, pattern=r"^[^\p{Cc}]*$")]
Name = Annotated[str, Field(max_length=200)]
Password = Annotated[str, Field(max_length=MAX_PASSWORD_LENGTH)]


class Credentials(BaseModel):
    login: Login
    password: Password


class UserForm(Credentials):
    name: Name = ""
    roles: list[UserRole]


class UserChangeForm(BaseModel):
    """A field that is omitted or empty stays unchanged. An empty list of `roles` disables the user."""

    login: Login
    password: Password = ""
    name: Name = ""
    roles: list[UserRole] | None = None
    expected_roles: list[UserRole] | None = None
    """The roles that the administrator saw."""


class PasswordForm(BaseModel):
    old: Password
    new: Password


@router.post("/api/login")
def log_in(request: Request, response: Response, accounts: AccountServiceDependency, credentials: Credentials) -> None:
    # This prevents login CSRF: a cross-site form cannot send JSON, and a cross-site script fails the CORS preflight.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "the content type must be application/json")
    user = accounts.verify_credentials(credentials.login, credentials.password, get_client_address(request))
    if not user:
        raise HTTPException(HTTPStatus.FORBIDDEN, "the name or the password is wrong")
    set_session_cookie(request, response, accounts.create_session(user.login))


@router.get("/link/{token}")
def redeem_link(request: Request, accounts: AccountServiceDependency, token: str) -> Response:
    response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
    if session_token := accounts.redeem_link(token):
        set_session_cookie(request, response, session_token)
    return response


@router.post("/api/logout")
def log_out(request: Request, response: Response, user: AuthenticatedUser, accounts: AccountServiceDependency) -> None:
    accounts.delete_session(get_session_token(request))
    delete_session_cookie(request, response)


@router.post("/api/password")
def change_password(
    request: Request, user: AuthenticatedUser, accounts: AccountServiceDependency, form: PasswordForm
) -> None:
    if not accounts.verify_credentials(user.login, form.old, get_client_address(request)):
        raise HTTPException(HTTPStatus.FORBIDDEN, "the current password is wrong")
    accounts.update_user(user.login, user.login, password=form.new)


@router.post("/api/users")
def add_user(admin: AdminUser, accounts: AccountServiceDependency, form: UserForm) -> None:
    accounts.add_user(admin.login, form.login, form.name, form.roles, form.password)


@router.put("/api/users")
def update_user(admin: AdminUser, accounts: AccountServiceDependency, form: UserChangeForm) -> None:
    if normalize_login(form.login) == admin.login and form.roles is not None and UserRole.ADMIN not in form.roles:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "only another administrator can remove your admin role")
    accounts.update_user(
        admin.login,
        form.login,
        password=form.password or None,
        roles=form.roles,
        name=form.name or None,
        expected_roles=form.expected_roles,
    )

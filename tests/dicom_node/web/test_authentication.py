"""Authentication, authorization and transport security of the review application."""

import re
from unittest.mock import MagicMock

import pytest
from fastapi.routing import APIRoute

from dicom_node.accounts.service import AccountService
from dicom_node.storage.tables import Delivery, User, UserSession
from dicom_node.web.review_app import ROUTERS
from tests.support.browser import PASSWORD
from tests.support.review import DELETE_FIRST_OBSERVATION

PUBLIC_PATHS = {"/login", "/api/login", "/link/{token}", "/oidc/login", "/oidc/callback"}
PROTECTED_ROUTES = [
    (method, re.sub(r"{\w+}", "0", route.path))
    for router in ROUTERS
    for route in router.routes
    if isinstance(route, APIRoute) and route.path not in PUBLIC_PATHS
    for method in route.methods
]
REMOTE_CLIENT_ADDRESS = "192.0.2.7"
"""The client address that the in-process test client reports; no connection is made to it."""


def get_status_after(harness, client, minutes, headers=None):
    """Advance the clock by `minutes`, and return the status code of a worklist request."""
    harness.now += 60 * minutes
    return client.post("/api/worklist", json={}, headers=headers).status_code


def test_every_protected_route_requires_a_login(harness, create_review_client):
    anonymous_client = create_review_client(harness)
    assert len(PROTECTED_ROUTES) > 20
    for method, path in PROTECTED_ROUTES:
        response = anonymous_client.request(method, path, follow_redirects=False)
        assert response.status_code == (401 if path.startswith("/api") else 303), path


def test_every_method_except_get_requires_the_csrf_token(harness, create_review_client):
    client = create_review_client(harness, "ann", ["reader", "admin"])
    del client.headers["x-csrf-token"]
    for method, path in PROTECTED_ROUTES:
        if method != "GET":
            assert "CSRF" in client.request(method, path).json()["detail"], path


def test_form_encoded_login_is_rejected(harness, create_review_client):
    create_review_client(harness, "ann")
    assert create_review_client(harness).post("/api/login", data={"login": "ann", "password": PASSWORD}).is_client_error


def test_each_role_permits_only_its_actions(issued_harness, create_review_client):
    reader = create_review_client(issued_harness, "ann")
    admin = create_review_client(issued_harness, "bob", ["admin"])
    assert reader.open_case()["view"] == admin.open_case()["view"]
    assert admin.post_action("sign") == "this action requires the role reader"
    assert admin.post_action("edit", edit=DELETE_FIRST_OBSERVATION) == "this action requires the role reader"
    assert reader.post_action("resend") == "this action requires the role admin"
    assert admin.post(f"{admin.case_url}/resend").json() == len(issued_harness.query_rows(Delivery))

    form_without_roles = {"login": "ann", "password": "", "roles": []}
    assert reader.put("/api/users", json=form_without_roles).status_code == 403
    assert admin.put("/api/users", json=form_without_roles).status_code == 200
    assert reader.get(reader.case_url).status_code == 401
    assert reader.log_in("ann").status_code == 403


@pytest.mark.parametrize("login", ["bob", " BOB"])
def test_administrator_cannot_remove_their_own_role(harness, create_review_client, login):
    admin = create_review_client(harness, "bob", ["admin"])
    assert admin.put("/api/users", json={"login": login, "roles": []}).status_code == 400


def test_password_and_session_token_are_stored_as_hashes(harness, create_review_client):
    client = create_review_client(harness, "ann")
    (user,) = harness.query_rows(User)
    (user_session,) = harness.query_rows(UserSession)
    assert user.password_hash.startswith("$argon2id$")
    assert user_session.digest not in client.cookies.values()


def test_failed_logins_throttle_their_address_temporarily(harness, create_review_client):
    client = create_review_client(harness, "ann")
    other_client = create_review_client(harness, address="127.0.0.9")
    assert [other_client.log_in("ann", "wrong").status_code for _ in range(6)] == [403] * 5 + [429]
    assert other_client.log_in("ann").status_code == 429
    assert client.log_in(" ANN").status_code == 200

    harness.now += 901
    assert other_client.log_in("ann").is_success


def test_polling_does_not_extend_the_idle_timeout(harness, create_review_client):
    client = create_review_client(harness, "ann")
    assert get_status_after(harness, client, minutes=25) == 200
    assert get_status_after(harness, client, minutes=25, headers={"x-refresh": "1"}) == 200
    assert get_status_after(harness, client, minutes=6) == 401


def test_active_session_expires_after_twelve_hours(harness, create_review_client):
    client = create_review_client(harness, "ann")
    status_codes = [get_status_after(harness, client, minutes=29) for _ in range(25)]
    assert status_codes[-2:] == [200, 401]


def test_logout_invalidates_the_session_cookie(harness, create_review_client):
    client = create_review_client(harness, "ann")
    cookies = dict(client.cookies)
    client.post("/api/logout")
    client.cookies.update(cookies)
    assert get_status_after(harness, client, minutes=0) == 401


def test_link_token_is_redeemable_once_and_is_not_a_session_token(harness, create_review_client):
    accounts = AccountService(harness.store, idle_timeout_seconds=60)
    accounts.add_user("test", "demo", "Demo", ["reader"], password=None)
    token = accounts.create_session("demo", as_link=True)
    assert accounts.authenticate_session(token, extend_session=True) is None
    assert create_review_client(harness).get(f"/link/{token}").url.path == "/"
    assert create_review_client(harness).get(f"/link/{token}").url.path == "/login"
    assert create_review_client(harness).log_in("demo", "").status_code == 403


def test_requests_are_not_reported_to_opentelemetry(harness, create_review_client, monkeypatch):
    tracer_provider = MagicMock()
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: tracer_provider)
    assert create_review_client(harness).get("/link/secret").url.path == "/login"
    assert tracer_provider.mock_calls == []


def test_remote_client_without_tls_gets_only_the_health_check(harness, create_review_client):
    client = create_review_client(harness, address=REMOTE_CLIENT_ADDRESS, scheme="http")
    assert client.get("/login").status_code == 403
    assert client.get("/healthz").status_code == 200


def test_session_cookie_is_secure_and_http_only_over_tls(harness, create_review_client):
    create_review_client(harness, "ann")
    client = create_review_client(harness, address=REMOTE_CLIENT_ADDRESS, scheme="https")
    cookie_attributes = client.log_in("ann").headers["set-cookie"].split("; ")
    assert "Secure" in cookie_attributes
    assert "HttpOnly" in cookie_attributes


def test_oversized_request_body_is_rejected(harness, create_review_client):
    client = create_review_client(harness, address=REMOTE_CLIENT_ADDRESS, scheme="https")
    assert client.post("/api/login", content=b" " * 2**21).status_code == 413


def test_forwarded_address_is_ignored_unless_the_peer_is_on_this_host(harness, create_review_client):
    create_review_client(harness, "ann")
    client = create_review_client(harness, address=REMOTE_CLIENT_ADDRESS, scheme="https")
    for index in range(6):
        client.headers["x-forwarded-for"] = f"198.51.100.{index}"
        response = client.log_in("ann", "wrong")
    assert response.status_code == 429

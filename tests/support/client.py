"""A small client for a running server."""

import httpx2
from websockets.sync.client import connect

PASSWORD = "correct horse battery"


class Client(httpx2.Client):
    """An HTTP client whose paths are relative to /api/v1: `client.get("/sessions").json()`."""

    def __init__(self, url, token=None, **options):
        self.url = url
        self.credentials = {"Authorization": f"Bearer {token}"} if token else {}
        self.socket_url = url.replace("http", "ws", 1) + "/ws/inbox"
        super().__init__(base_url=f"{url}/api/v1", headers=self.credentials, timeout=120, trust_env=False, **options)

    def sign_in(self, name, password=PASSWORD):
        """Sign in through the login form. Later requests send the session cookie and the CSRF header."""
        login_url = f"{self.url}/accounts/login/"
        self.get(login_url)
        self.headers.update({"Origin": self.url, "X-CSRFToken": self.cookies["csrftoken"]})
        assert self.post(login_url, data={"username": name, "password": password}).status_code == 302
        self.headers["X-CSRFToken"] = self.cookies["csrftoken"]
        self.credentials = {"Origin": self.url, "Cookie": f"sessionid={self.cookies['sessionid']}"}
        return self

    def prompt(self, text, target="assistant", **fields):
        """Send the prompt `text` and return the response body. It waits for the turn unless `blocking=False`."""
        body = {"target": target, "prompt": text, "blocking": True, **fields}
        return self.post("/prompt", json=body).raise_for_status().json()

    def invoke(self, target, op, **payload):
        """Invoke `op` on `target` with `payload`, and return the result."""
        body = {"target": target, "op": op, "payload": payload}
        return self.post("/invoke", json=body).raise_for_status().json()["result"]

    def items(self, path, **params):
        """Return the items of the first page of the list at `path`."""
        return self.get(path, params={"limit": 1000, **params}).raise_for_status().json()["items"]

    def socket(self, **options):
        """Open a synchronous WebSocket to the inbox, with this client's credentials."""
        return connect(self.socket_url, additional_headers=self.credentials, proxy=None, **options)

"""The server's size limits and timeouts."""

MAX_BODY_BYTES = 16 * 2**20
MAX_UPLOAD_BYTES = 2**30  # Enough for an export of several years of chats, with images.
UPLOAD_PATH = b"/api/v1/import"
MAX_MESSAGE_BYTES = 4 * 2**20
MAX_UNREAD_MESSAGES = 8  # At this queue length, reading from a websocket pauses until the queue is empty.
MAX_UNSENT_RESPONSE_BYTES = 256 * 2**20
MAX_OPEN_FILES = 65_536
LISTEN_BACKLOG = 4096  # Every client reconnects at once after a deploy.
HANDSHAKE_TIMEOUT_SECONDS = 30  # Reconnecting clients queue, so daphne's 5 s would drop some during authentication.

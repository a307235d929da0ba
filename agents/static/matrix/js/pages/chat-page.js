/** Synchronizes the chat with the sidebar and the URL, so that switching sessions needs no page load. */
import "../chat.js";
import { getSessionUrl, siteConfig } from "../core/site-config.js";
import { getSessionTitle } from "./sessions.js";
import { closeDrawer } from "./shell.js";

const chat = document.querySelector("matrix-chat");
const sessionList = document.querySelector("matrix-sessions");

const setDocumentTitle = (session) => (document.title = `${getSessionTitle(session)} · Matrix`);

function updateLocation(session) {
  const sessionId = session?.sessionId ?? null;
  const url = sessionId ? getSessionUrl(sessionId) : siteConfig.newChatUrl;
  // When a new chat gets its session id, replace its history entry instead of adding one.
  const replacesEntry = !history.state || history.state.sessionId === sessionId || !history.state.sessionId;
  history[replacesEntry ? "replaceState" : "pushState"]({ sessionId }, "", url);
  sessionList.current = sessionId;
  setDocumentTitle(session);
}

chat.addEventListener("matrix-session", ({ detail }) => updateLocation(detail));
if (!chat.loading) updateLocation(chat.session);

addEventListener("popstate", ({ state }) => state && chat.open(state.sessionId));

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-session]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  closeDrawer();
  const sessionId = link.dataset.session;
  if (!sessionId) return chat.newChat();
  updateLocation({ sessionId, title: link.title });
  chat.open(sessionId);
});

document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault();
  chat.composer.focus();
});

sessionList.addEventListener("matrix-listed", ({ detail: sessions }) => {
  if (!chat.session) return;
  const listedSession = sessions.find(({ sessionId }) => sessionId === chat.sessionId);
  if (listedSession) setDocumentTitle(listedSession);
  else chat.watch(); // the session is on a later page or deleted; `$watch` reports a deletion
  chat.refreshApprovals();
});

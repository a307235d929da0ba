/** Matrix's URLs, the CSRF token and the current principal, from the data attributes in `matrix/scripts.html`. */
export const siteConfig = document.querySelector("script[data-matrix]").dataset;

/** Return the URL of the chat page for `sessionId`. */
export const getSessionUrl = (sessionId) => siteConfig.sessionUrl.replace(/-$/, () => encodeURIComponent(sessionId));

/** Return the sign-in URL, with the current path as `next`. */
export const getSignInUrl = () => `${siteConfig.signInUrl}?next=${encodeURIComponent(location.pathname)}`;

/** Generate a random 96-bit hexadecimal id. `crypto.randomUUID` is unavailable over plain HTTP. */
export const generateId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");

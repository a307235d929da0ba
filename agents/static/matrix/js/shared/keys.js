/** Return whether `event` is Enter without Shift, outside IME composition, which Safari marks only by key code 229. */
export const isEnter = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;

export const touchScreenQuery = matchMedia("(pointer: coarse)");

/** Return whether `event` submits a multiline input. On a touch screen, Enter inserts a newline instead. */
export const isSubmitKey = (event) => isEnter(event) && !touchScreenQuery.matches;

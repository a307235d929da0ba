/** Return whether `phase` ends a request. */
export const isTerminalPhase = (phase) => ["done", "error", "cancelled"].includes(phase);

/** Stores a session's frames by request, deduplicated and ordered by `seq`. */
export class FrameLog {
  /** @type {Map<string, object[]>} */
  frames = new Map();
  #outOfOrderFrames = new Map();

  /** Register `requestId`, optionally with stored `frames`. An ended turn's stored frames omit its tokens. */
  initializeRequest(requestId, frames = []) {
    if (frames.length || !this.frames.has(requestId)) this.frames.set(requestId, [...frames]);
  }

  /** Add `frame` and return the frames that are now in sequence: none for a duplicate, several if it fills a gap. */
  add(frame) {
    const { requestId } = frame;
    this.initializeRequest(requestId);
    const frames = this.frames.get(requestId);
    const previousCount = frames.length;
    const getKey = (seq) => `${seq}:${requestId}`;
    if (frame.seq > getLastSeq(frames)) this.#outOfOrderFrames.set(getKey(frame.seq), frame);
    for (let seq = getLastSeq(frames) + 1; this.#outOfOrderFrames.has(getKey(seq)); seq++) {
      frames.push(this.#outOfOrderFrames.get(getKey(seq)));
      this.#outOfOrderFrames.delete(getKey(seq));
    }
    return frames.slice(previousCount);
  }

  /** Return the `after` value for `$watch`: the last `seq` of each open request and of the last ended one. */
  get cursor() {
    const requests = [...this.frames];
    const hasEnded = ([, frames]) => isTerminalPhase(frames.at(-1)?.phase);
    const cursorRequests = [
      ...requests.filter(hasEnded).slice(-1),
      ...requests.filter((request) => !hasEnded(request)),
    ];
    return Object.fromEntries(cursorRequests.map(([requestId, frames]) => [requestId, getLastSeq(frames)]));
  }
}

const getLastSeq = (frames) => frames.at(-1)?.seq ?? -1;

import { MatrixActorElement, html, isTerminalPhase } from "./matrix/js/actor-element.js";

class WordCount extends MatrixActorElement {
  words = 0;

  onActivity(frame) {
    if (isTerminalPhase(frame.phase)) this.words += frame.data.text.split(" ").length;
  }

  render() {
    return html`<button @click=${() => this.invokeAgent("Count on")}>Count</button>
      <output>${this.words} words in ${this.activityFrames.size} replies</output>`;
  }
}

customElements.define("word-count", WordCount);

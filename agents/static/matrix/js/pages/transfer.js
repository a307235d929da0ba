import { html, nothing } from "../../vendor/lit.js";
import { buildApiUrl } from "../core/api.js";
import { BaseElement } from "../core/base-element.js";
import { MatrixError, createDisconnectedError } from "../core/errors.js";
import { interpolate, gettext, formatNumber } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import { siteConfig } from "../core/site-config.js";

const PHASE_LABELS = {
  uploading: gettext("Uploading"),
  checking: gettext("Checking"),
  importing: gettext("Importing"),
};
const COUNT_LABELS = {
  sessions: gettext("Chats added"),
  messages: gettext("Messages added"),
  memories: gettext("Memories added"),
  plans: gettext("Plans added"),
  updated: gettext("Updated"),
};

/** Parse the last line of the JSON Lines `text`. Returns `null` if that line is incomplete. */
function parseLastLine(text) {
  try {
    return JSON.parse(text.trimEnd().split("\n").at(-1));
  } catch {
    return null;
  }
}

/** Upload `file` for import. Uses XMLHttpRequest, because `fetch` does not report upload progress. */
function uploadFile(file, onProgress) {
  const form = new FormData();
  form.append("file", file);
  const request = new XMLHttpRequest();
  request.open("POST", buildApiUrl("import"));
  request.setRequestHeader(siteConfig.csrfHeader, siteConfig.csrfToken);
  request.upload.onprogress = ({ loaded, total }) => onProgress({ phase: "uploading", done: loaded, total });
  request.onprogress = () => {
    const line = parseLastLine(request.responseText);
    if (line?.phase) onProgress(line);
  };
  request.send(form);
  return new Promise((resolve, reject) => {
    request.onloadend = () => {
      const result = parseLastLine(request.responseText);
      if (result?.ok) resolve(result);
      else reject(result?.error ? new MatrixError(result.error) : createDisconnectedError());
    };
  });
}

function renderSummary({ added, updated, skipped }) {
  const counts = Object.entries({ ...added, updated }).filter(([name, count]) => count && name in COUNT_LABELS);
  const renderCount = ([name, count]) =>
    html`<div><dt class="muted small">${COUNT_LABELS[name]}</dt><dd>${formatNumber(count)}</dd></div>`;
  const skipText = gettext("Skipped %(count)s: %(reason)s. The first is at %(first)s.");
  const renderSkipped = (entry) =>
    html`<p class="muted small">${interpolate(skipText, { ...entry, count: formatNumber(entry.count) })}</p>`;
  return html`<div class="card stack">
    ${
      counts.length
        ? html`<dl class="metrics">${counts.map(renderCount)}</dl>`
        : html`<p>${gettext("The file had nothing new.")}</p>`
    }
    ${skipped.map(renderSkipped)}
  </div>`;
}

/** `<matrix-transfer .importEnabled>` shows the export link and, if `importEnabled`, a file input for imports. */
class Transfer extends BaseElement {
  static properties = { importEnabled: { type: Boolean }, progress: { state: true }, result: { state: true } };

  async #importFile({ target: input }) {
    const [file] = input.files;
    if (!file) return;
    input.value = ""; // otherwise selecting the same file again fires no `change` event
    Object.assign(this, { result: null, progress: { phase: "uploading", done: 0, total: file.size } });
    this.result = await this.runAction(() => uploadFile(file, (progress) => (this.progress = progress)));
    this.progress = null;
  }

  #renderProgress({ phase, done, total }) {
    return html`<label class="muted">${PHASE_LABELS[phase]}<progress max=${total || 1} value=${done}></progress></label>`;
  }

  render() {
    return html`<div class="row wrap">
        <label class="button" ?hidden=${!this.importEnabled}>
          ${renderIcon("Upload")}${gettext("Import a file")}
          <input class="visually-hidden" type="file" ?disabled=${Boolean(this.progress)} @change=${this.#importFile} />
        </label>
        <a class="button" href=${buildApiUrl("export")} download>
          ${renderIcon("Download")}${gettext("Export everything")}
        </a>
      </div>
      <p class="muted small" ?hidden=${!this.importEnabled}>
        ${gettext("An export from ChatGPT, Claude, Mem0 or Matrix can be imported, and so can memories as CSV.")}
      </p>
      ${this.progress ? this.#renderProgress(this.progress) : nothing} ${this.renderActionError()}
      <div role="status">${this.result ? renderSummary(this.result) : nothing}</div>`;
  }
}

customElements.define("matrix-transfer", Transfer);

// <task-log> streams the output of one task attempt.
import { encodePath, postJSON, sleep } from './api.js';

const [maxLineCount, maxLineLength] = [3000, 4000];
// The delay in ms before a failed read is repeated doubles between these bounds.
const [minRetryDelay, maxRetryDelay] = [500, 15_000];
// These patterns match terminal escape sequences, which are removed, and an incomplete sequence at the end of a chunk.
const escapePattern = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[(-/].|[=>0-9A-Z])/g;
const partialEscapePattern = /\x1b(\[[0-?]{0,40})?$/;
const controlCharacterPattern = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/g;

// StreamDecoder converts the bytes of standard output or standard error to text.
class StreamDecoder {
  #decoder = new TextDecoder();
  #pendingText = '';

  read(base64) {
    const text =
      this.#pendingText +
      this.#decoder.decode(
        Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)),
        { stream: true },
      );
    this.#pendingText = partialEscapePattern.exec(text.slice(-50))?.[0] ?? '';
    return text.slice(0, text.length - this.#pendingText.length);
  }
}

// The model is a task attempt, with its job's ID.
customElements.define(
  'task-log',
  class extends HTMLElement {
    #abortController = new AbortController();
    #attempt;
    // These fields store the unterminated last line, and whether the next text overwrites it after a carriage return.
    #line;
    #hasCarriageReturn;
    // #isShowingTail is set while the content is the attempt's stored tail, which stands in for an unreadable log.
    #isShowingTail = false;

    set model(attempt) {
      const isFirstAttempt = !this.#attempt;
      this.#attempt = attempt;
      if (isFirstAttempt) this.#followOutput();
    }

    disconnectedCallback() {
      this.#abortController.abort();
    }

    async #followOutput() {
      const { job, node, container } = this.#attempt;
      const { signal } = this.#abortController;
      const streams = [new StreamDecoder(), new StreamDecoder()];
      this.dataset.note = 'Reading…';
      let retryDelay = minRetryDelay;
      for (let offset = 0, wait = false; !signal.aborted; await sleep(20)) {
        // A browser limits its connections per server, so a hidden tab must not keep a long poll open.
        while (document.hidden && !signal.aborted) await sleep(500);
        const [output] = await postJSON(
          encodePath`/v1/apps/${job}/output`,
          { reads: [{ node, container, offset }], wait },
          signal,
        ).catch((error) => [{ error }]);
        if (output.error) {
          this.#showReadError(output.error, offset);
          await sleep(retryDelay);
          retryDelay = Math.min(maxRetryDelay, 2 * retryDelay);
          continue;
        }
        retryDelay = minRetryDelay;
        this.#preserveScroll(() => {
          if (this.#isShowingTail) this.#clearTail();
          for (const { stderr, data = '', dropped } of output.chunks) {
            if (dropped)
              this.#writeText(
                `${this.#line ? '\n' : ''}[the node did not keep ${dropped.toLocaleString('en')} bytes]\n`,
                'mark',
              );
            this.#writeText(streams[stderr ? 1 : 0].read(data), stderr ? 'stderr' : '');
          }
          this.dataset.note = output.end
            ? this.firstChild
              ? 'End of the output'
              : 'It printed nothing'
            : 'Following…';
        });
        if (output.end) return;
        if (wait && output.next === offset) await sleep(500);
        [offset, wait] = [output.next, true];
      }
    }

    /**
     * Shows error, and the stored tail if no output has been read.
     * @param {{message: string}} error
     * @param {number} offset
     */
    #showReadError(error, offset) {
      const { tail } = this.#attempt;
      if (tail && offset === 0 && !this.#isShowingTail) {
        this.#isShowingTail = true;
        this.#preserveScroll(() => this.#writeText(tail, ''));
      }
      const summary = this.#isShowingTail ? 'Only the tail of the output is available' : 'The output cannot be read';
      this.dataset.note = `${summary}: ${error.message}. The page keeps retrying.`;
    }

    #clearTail() {
      this.replaceChildren();
      [this.#isShowingTail, this.#line, this.#hasCarriageReturn] = [false, null, false];
    }

    // preserveScroll calls change, and scrolls to the end of the log if the log was at its end before the call.
    #preserveScroll(change) {
      const isAtEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 40;
      change();
      for (let excessCount = this.childElementCount - maxLineCount; excessCount > 0; excessCount--) {
        this.firstChild.remove();
        this.dataset.cut = `Only the last ${maxLineCount.toLocaleString('en')} lines are shown. Download has all that the node kept.`;
      }
      if (isAtEnd) this.scrollTop = this.scrollHeight;
    }

    #writeText(text, kind) {
      const lines = text
        .replace(escapePattern, '')
        .replace(controlCharacterPattern, '')
        .split('\n')
        .slice(-maxLineCount - 2);
      lines.forEach((line, index) => {
        line.split('\r').forEach((part, returnCount) => {
          this.#hasCarriageReturn ||= returnCount > 0;
          for (let index = 0; index < part.length; index += maxLineLength)
            this.#appendToLine(part.slice(index, index + maxLineLength), kind);
        });
        if (index === lines.length - 1) return;
        if (!this.#line) this.#appendToLine('', kind);
        this.#line = null;
      });
    }

    #appendToLine(text, kind) {
      if (this.#hasCarriageReturn) this.#line?.replaceChildren();
      this.#hasCarriageReturn = false;
      if (!this.#line || this.#line.className !== kind || this.#line.textContent.length >= maxLineLength) {
        this.#line = this.appendChild(document.createElement('div'));
        this.#line.className = kind;
      }
      this.#line.append(text);
    }
  },
);

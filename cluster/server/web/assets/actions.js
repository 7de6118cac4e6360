// Action buttons, with their confirmation dialogs and result toasts.
import { APIError } from './api.js';
import { showDialog } from './dialog.js';
import { h } from './dom.js';
import { capitalize, localizeTimes } from './format.js';
import { refreshPage } from './navigation.js';

// Action buttons stay disabled for cooldownDuration ms after the page has rendered an action's result. A repeated
// click would otherwise hit the opposite action, or the button of the row that has moved up.
const cooldownDuration = 750;
let areActionsLocked = false;
let toastTimer;

/** @returns {boolean} Whether an action is in progress, or its result has just been rendered. */
export const isActionPending = () => areActionsLocked;

/** Disables or enables every action button, according to the lock. The page calls it after each render. */
export function applyActionLock() {
  for (const button of document.querySelectorAll('button.action')) button.ariaDisabled = areActionsLocked || null;
}

/** @param {boolean} isLocked */
function setActionLock(isLocked) {
  areActionsLocked = isLocked;
  applyActionLock();
}

/**
 * @param {string} text
 * @param {boolean} [isFailure]
 */
function showToast(text, isFailure) {
  const toast = document.getElementById('toast');
  toast.textContent = text;
  toast.className = isFailure ? 'failed' : '';
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), isFailure ? 12_000 : 5000);
}

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {(fields: Record<string, string>) => Promise<string>} execute Sends the request, given the values of the
 *   dialog's fields, and resolves to the text of the toast.
 * @property {{title: string, content: unknown, confirmLabel: string}} [confirmation] A dialog to show first.
 * @property {string} [key] Identifies the button between renders. Opposite actions share one, and so keep the focus.
 */

/** @param {Action} action */
async function runAction({ execute, confirmation }) {
  if (areActionsLocked || document.querySelector('dialog[open]')) return;
  const fields =
    confirmation && (await showDialog(confirmation.title, confirmation.content, confirmation.confirmLabel));
  if (fields === null) return;
  setActionLock(true);
  try {
    showToast(await execute(fields));
  } catch (error) {
    showToast(
      error instanceof APIError
        ? capitalize(localizeTimes(error.message))
        : 'The server did not respond. Check whether the request took effect before you retry.',
      true,
    );
  }
  await refreshPage();
  setTimeout(() => setActionLock(false), cooldownDuration);
}

/** @param {Action} action */
export const renderActionButton = (action) =>
  h('button.action', { key: action.key ?? action.label, onclick: () => runAction(action) }, action.label);

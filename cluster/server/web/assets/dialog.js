// Modal dialogs.
import { h, patch } from './dom.js';

/**
 * Opens a modal dialog.
 * @param {string} title
 * @param {unknown} content
 * @param {string} [confirmLabel] The label of the confirm button. Without one, the dialog can only be closed.
 * @returns {Promise<?Record<string, string>>} The field values if the user confirms, and otherwise null.
 */
export function showDialog(title, content, confirmLabel) {
  // Each dialog gets a new element, because the close event of the previous dialog may still be pending.
  const dialog = document.body.appendChild(document.createElement('dialog'));
  const { promise, resolve } = Promise.withResolvers();
  // A confirmation resolves at once. The close event comes later, when the focus is back on the action's button and a
  // further key could have opened the dialog again.
  const confirm = () => {
    if (dialog.querySelector(':invalid')?.reportValidity() === false) return;
    const fields = [...dialog.querySelectorAll('[name]')].map((field) => [field.name, field.value.trim()]);
    resolve(Object.fromEntries(fields));
    dialog.close();
  };
  dialog.ariaLabel = title;
  patch(
    dialog,
    h('h2', title),
    content,
    h(
      'p.buttons',
      h('button', { autofocus: true, onclick: () => dialog.close() }, confirmLabel ? 'Go back' : 'Close'),
      confirmLabel && h('button.primary', { onclick: confirm }, confirmLabel),
    ),
  );
  dialog.onkeydown = (event) => {
    if (event.key !== 'Enter' || !event.target.matches('input')) return;
    event.preventDefault(); // The key would otherwise activate the button that regains the focus.
    if (!event.repeat) confirm();
  };
  dialog.onclose = () => {
    dialog.remove();
    resolve(null);
  };
  dialog.showModal();
  return promise;
}

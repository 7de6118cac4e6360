// Discards the second click of a double click, which would hit whatever the first one has moved under the pointer.

// A slower repeat is also discarded within repeatInterval ms and repeatDistance px of a click on a button.
const [repeatInterval, repeatDistance] = [500, 4];

/** Installs the filter. It does not affect the keyboard, or the selection of text. */
export function discardRepeatedClicks() {
  let lastButtonClick;
  const isRepeat = (event) =>
    event.detail > 1 ||
    (event.timeStamp - lastButtonClick?.timeStamp < repeatInterval &&
      Math.hypot(event.clientX - lastButtonClick.clientX, event.clientY - lastButtonClick.clientY) <= repeatDistance);
  const handleClick = (event) => {
    const control = event.target.closest('a, button, node-map');
    if (!control || event.detail === 0) return;
    if (isRepeat(event)) {
      event.preventDefault();
      event.stopImmediatePropagation();
    } else {
      lastButtonClick = control.matches('button') ? event : undefined;
    }
  };
  addEventListener('click', handleClick, { capture: true });
}

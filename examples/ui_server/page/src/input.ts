// Rules for the mouse and the keyboard that hold on the whole page.

/**
 * Makes a double click on a button count once. The first click often changes the page, and the
 * second would press whichever button is then under the pointer.
 */
export function ignoreDoubleClicks() {
  document.addEventListener("click", cancelRepeatedClick, { capture: true });
}

function cancelRepeatedClick(event: MouseEvent) {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest("button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

/** Moves the focus to the message box whenever the element that has it is removed or hidden. */
export function keepFocus() {
  let focused: Element | null = null;
  document.addEventListener("focusin", () => (focused = document.activeElement));

  const observer = new MutationObserver(() => {
    if (!focused || focused.checkVisibility()) return;
    focused = null;
    focusComposer();
  });
  observer.observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden"] });
}

/** Does nothing on a touch screen, where the focus would bring up the keyboard. */
export function focusComposer() {
  if (!hasTouchScreen()) document.getElementById("composer")?.focus();
}

export function hasTouchScreen(): boolean {
  return matchMedia("(pointer: coarse)").matches;
}

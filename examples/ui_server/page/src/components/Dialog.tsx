import { type ReactElement, useEffect, useId, useRef, useState } from "react";

type Prompt = {
  title: string;
  /** The label of the button that confirms. */
  action: string;
  warning?: string;
  /** A text for the user to change. */
  field?: { label: string; value: string; multiline?: boolean };
};

type Props = Prompt & { onClose: (text: string | undefined) => void };

/**
 * Returns an element to render, and a function that shows a prompt in it. The function resolves to
 * the field's text (empty if there is no field), or to `undefined` if the user cancels.
 */
export function useDialog() {
  const [element, setElement] = useState<ReactElement>();
  const count = useRef(0);

  async function prompt(options: Prompt) {
    const { promise, resolve } = Promise.withResolvers<string | undefined>();
    const dialog = <Dialog key={++count.current} {...options} onClose={resolve} />;
    setElement(dialog);
    // The close event comes a moment late, when the next prompt may be open already.
    return promise.finally(() => setElement((shown) => (shown === dialog ? undefined : shown)));
  }
  return [element, prompt] as const;
}

function Dialog({ title, action, warning, field, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [text, setText] = useState(field?.value ?? "");
  const Control = field?.multiline ? "textarea" : "input";

  useEffect(() => dialog.current?.showModal(), []);

  return (
    <dialog
      ref={dialog}
      aria-labelledby={titleId}
      onClose={(event) => onClose(event.currentTarget.returnValue ? text.trim() : undefined)}
    >
      <form method="dialog">
        <h2 id={titleId}>{title}</h2>
        {field && (
          <Control
            dir="auto"
            aria-label={field.label}
            value={text}
            onChange={(event) => setText(event.target.value)}
            onFocus={(event) => field.multiline || event.target.select()}
          />
        )}
        {warning && <p>{warning}</p>}
        <div className="buttons">
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button className="primary" value="confirm" disabled={field && !text.trim()}>
            {action}
          </button>
        </div>
      </form>
    </dialog>
  );
}

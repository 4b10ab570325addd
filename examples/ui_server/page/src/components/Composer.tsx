import { type ClipboardEvent, type KeyboardEvent, useEffect, useRef } from "react";
import { attach, type Content, type Draft, EMPTY_DRAFT } from "../drafts.ts";
import { focusComposer, hasTouchScreen } from "../input.ts";
import { type Store, useStore } from "../store.ts";
import { Attachment } from "./Attachment.tsx";
import { IconButton } from "./Icon.tsx";

type Props = {
  draft: Store<Draft>;
  isBusy: boolean;
  onSend: (content: Content) => void;
  /** Given while there is a turn to stop. */
  onStop?: () => void;
};

export function Composer({ draft, isBusy, onSend, onStop }: Props) {
  const { text, files, problem } = useStore(draft);
  const picker = useRef<HTMLInputElement>(null);
  const canSend = !isBusy && (text.trim() !== "" || files.length > 0);

  useEffect(focusComposer, []);
  useDroppedFiles(draft);

  function send() {
    if (!canSend) return;
    draft.set(EMPTY_DRAFT);
    onSend({ text: text.trim(), files });
    focusComposer();
  }

  function sendOnEnter(event: KeyboardEvent) {
    const isEnter = event.key === "Enter" && !event.nativeEvent.isComposing;
    if (!isEnter || event.shiftKey || hasTouchScreen()) return;
    event.preventDefault();
    send();
  }

  function attachPasted(event: ClipboardEvent) {
    // An office program copies text together with a picture of it.
    const { files: pasted, types } = event.clipboardData;
    if (pasted.length === 0 || (types.includes("text/plain") && types.includes("text/html")))
      return;
    event.preventDefault();
    void attach(draft, pasted);
  }

  return (
    <>
      {problem && (
        <div className="problem" role="alert">
          {problem}
          <IconButton
            icon="close"
            label="Dismiss"
            onClick={() => draft.update({ problem: undefined })}
          />
        </div>
      )}
      <div className="composer">
        <ul className="attachments">
          {files.map((file, index) => (
            <Attachment
              key={index}
              file={file}
              onRemove={() => draft.update({ files: files.toSpliced(index, 1) })}
            />
          ))}
        </ul>
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ target }) => {
            if (target.files) void attach(draft, target.files);
            target.value = "";
          }}
        />
        <IconButton icon="attach" label="Attach files" onClick={() => picker.current?.click()} />
        <div className="growing" data-text={text}>
          <textarea
            id="composer"
            aria-label="Message"
            placeholder="Write a message"
            dir="auto"
            rows={1}
            value={text}
            onChange={(event) => draft.update({ text: event.target.value })}
            onKeyDown={sendOnEnter}
            onPaste={attachPasted}
          />
        </div>
        {onStop && <IconButton icon="stop" label="Stop" onClick={onStop} />}
        <IconButton
          icon="send"
          label="Send"
          className="icon-button primary"
          disabled={!canSend}
          onClick={send}
        />
      </div>
    </>
  );
}

/** Attaches files dropped anywhere on the page, which the browser would otherwise open. */
function useDroppedFiles(draft: Store<Draft>) {
  useEffect(() => {
    function accept(event: DragEvent) {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop") void attach(draft, event.dataTransfer.files);
    }
    const listening = new AbortController();
    window.addEventListener("dragover", accept, { signal: listening.signal });
    window.addEventListener("drop", accept, { signal: listening.signal });
    return () => listening.abort();
  }, [draft]);
}

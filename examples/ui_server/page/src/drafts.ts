// What has been written but not sent, for each thread of this tab.

import type { FileUIPart } from "ai";
import { describe } from "./api.ts";
import { Store } from "./store.ts";

const MAX_FILES = 10;
const MAX_FILE_MIB = 10;

export type Content = { text: string; files: FileUIPart[] };

/** `problem` says why the last action in the thread failed. */
export type Draft = Content & { problem?: string };

export const EMPTY_DRAFT: Draft = { text: "", files: [] };

const drafts = new Map<string, Store<Draft>>();

export function draftOf(threadId: string): Store<Draft> {
  const known = drafts.get(threadId);
  if (known) return known;

  const key = `draft:${threadId}`;
  const saved = JSON.parse(sessionStorage.getItem(key) ?? "{}");
  const draft = new Store<Draft>({ ...EMPTY_DRAFT, ...saved });
  draft.subscribe(() => {
    const { text, problem } = draft.get();
    try {
      sessionStorage.setItem(key, JSON.stringify({ text, problem }));
    } catch {
      // The storage is full. The draft still lasts until the page is left.
    }
  });
  drafts.set(threadId, draft);
  return draft;
}

// Files are too large for the storage, so a reload would lose them.
window.addEventListener("beforeunload", (event) => {
  if (drafts.values().some((draft) => draft.get().files.length > 0)) event.preventDefault();
});

/** Returns a message that was not sent to the draft, ahead of what has been written since. */
export function putBack(draft: Store<Draft>, unsent: Content) {
  const { text, files } = draft.get();
  draft.update({
    text: [unsent.text, text].filter(Boolean).join("\n\n"),
    files: [...unsent.files, ...files],
  });
}

export async function attach(draft: Store<Draft>, files: FileList) {
  const problems = [];
  // The list is copied because the browser empties it once its event has been handled.
  for (const file of Array.from(files)) {
    try {
      const part = await read(file);
      const attached = draft.get().files;
      if (attached.length >= MAX_FILES) {
        problems.push(`A message can have at most ${MAX_FILES} files.`);
        break;
      }
      draft.update({ files: [...attached, part] });
    } catch (error) {
      problems.push(describe(error));
    }
  }
  draft.update({ problem: problems.join(" ") });
}

async function read(file: File): Promise<FileUIPart> {
  if (file.size > MAX_FILE_MIB * 2 ** 20) {
    throw new Error(`${file.name} is larger than ${MAX_FILE_MIB} MiB.`);
  }
  const url = await new Promise<string>((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("load", () => resolve(String(reader.result)));
    reader.addEventListener("error", () => reject(new Error(`${file.name} cannot be read.`)));
    reader.readAsDataURL(file);
  });
  const mediaType = file.type || "application/octet-stream";
  return { type: "file", filename: file.name, mediaType, url };
}

import { type MouseEvent, useEffect, useRef, useState } from "react";
import * as api from "../api.ts";
import { announceChange, RETRY_MS, watchChanges } from "../changes.ts";
import { draftOf, EMPTY_DRAFT } from "../drafts.ts";
import { focusComposer } from "../input.ts";
import { addressOf, openThread } from "../route.ts";
import { useDialog } from "./Dialog.tsx";
import { Icon, IconButton } from "./Icon.tsx";

/** A sidebar, which on a narrow screen is a popover. */
export function ThreadList({ openId }: { openId: string }) {
  const { threads, hasMore, showMore } = useThreads();
  const [problem, setProblem] = useState<string>();
  const [dialog, prompt] = useDialog();
  const nav = useRef<HTMLElement>(null);

  function follow(event: MouseEvent, id?: string) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    nav.current?.hidePopover();
    openThread(id);
    focusComposer();
  }

  async function change(id: string, action: () => Promise<void>) {
    setProblem(undefined);
    await action().catch((error: unknown) => setProblem(api.describe(error)));
    announceChange(id);
  }

  async function rename({ id, title }: api.ThreadSummary) {
    const field = { label: "Title", value: title };
    const newTitle = await prompt({ title: "Rename chat", action: "Rename", field });
    if (newTitle) await change(id, () => api.renameThread(id, newTitle));
  }

  async function remove({ id, title }: api.ThreadSummary) {
    const warning = `“${title}” and all its messages will be deleted.`;
    if ((await prompt({ title: "Delete this chat?", action: "Delete", warning })) === undefined)
      return;
    await change(id, async () => {
      await api.deleteThread(id);
      draftOf(id).set(EMPTY_DRAFT);
      if (id === openId) openThread();
    });
  }

  return (
    <nav id="threads" ref={nav} popover="auto" aria-label="Chats">
      <p className="brand">
        <img src="icon.svg" alt="" />
        callspec
      </p>
      <a className="button" href={addressOf()} onClick={follow}>
        <Icon name="plus" />
        New chat
      </a>
      {problem && (
        <p className="problem" role="alert">
          {problem}
        </p>
      )}
      <ul>
        {threads.map((thread) => (
          <li key={thread.id}>
            <a
              dir="auto"
              href={addressOf(thread.id)}
              aria-current={thread.id === openId && "page"}
              onClick={(event) => follow(event, thread.id)}
            >
              {thread.title || "Untitled"}
            </a>
            <IconButton
              icon="edit"
              label={`Rename ${thread.title}`}
              onClick={() => rename(thread)}
            />
            <IconButton
              icon="delete"
              label={`Delete ${thread.title}`}
              onClick={() => remove(thread)}
            />
          </li>
        ))}
      </ul>
      {hasMore && <button onClick={showMore}>Show older chats</button>}
      {dialog}
    </nav>
  );
}

/** The newest threads, read again whenever one of them may have changed. */
function useThreads() {
  const [pageCount, setPageCount] = useState(1);
  const [list, setList] = useState<api.ThreadPage>({ threads: [], hasMore: false });

  useEffect(() => {
    let loading: AbortController | undefined;

    async function load() {
      loading?.abort();
      loading = new AbortController();
      const { signal } = loading;
      try {
        setList(await readPages(pageCount, signal));
      } catch {
        setTimeout(() => signal.aborted || load(), RETRY_MS);
      }
    }

    void load();
    const stopWatching = watchChanges(load);
    return () => {
      stopWatching();
      loading?.abort();
    };
  }, [pageCount]);

  return { ...list, showMore: () => setPageCount(pageCount + 1) };
}

async function readPages(count: number, signal: AbortSignal): Promise<api.ThreadPage> {
  const threads: api.ThreadSummary[] = [];
  let hasMore = true;
  for (let read = 0; hasMore && read < count; read++) {
    const page = await api.listThreads(threads.at(-1)?.id, signal);
    threads.push(...page.threads);
    hasMore = page.hasMore;
  }
  return { threads, hasMore };
}

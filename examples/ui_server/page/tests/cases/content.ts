import assert from "node:assert/strict";
import { mkdtempDisposable, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Cases, Tab } from "../support/tab.ts";

const MARKDOWN = `say # Title

| Town | Degrees |
|---|--:|
| Oslo | 4 |

\`\`\`rust
let x = 1;
\`\`\`

مرحبا بالعالم

- English
- عربي

> اقتباس

[safe](https://example.invalid/) [unsafe](javascript:alert(1)) ![picture](https://example.invalid/a.png)

<img src=x onerror=alert(1)>`;

const PIXEL = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==";

export const content: Cases = {
  async "Markdown is rendered safely, each paragraph in its direction"({ server, tab }) {
    await server.sendElsewhere("markdown", MARKDOWN);
    await tab.page.goto(`${server.url}?thread=markdown`);
    await tab.shows(".markdown h1", "Title");
    await tab.shows(".markdown td", "Oslo", "4");
    await tab.shows(".markdown pre", "let x = 1;");
    await tab.shows(".markdown a", "safe", "picture");
    await tab.shows(".markdown > p:dir(ltr)", /unsafe/);
    await tab.shows(".markdown > :dir(rtl), li:dir(rtl)", "مرحبا بالعالم", "عربي", "اقتباس");
    await tab.shows(".markdown", /<img src=x/);
    assert.equal(await tab.page.$(".markdown img"), null);
  },

  async "reasoning, sources and tools are shown, also after a reload"({ tab }) {
    for (const text of ["think", "cite", "weather in Oslo"]) await tab.ask(text);
    await tab.page.reload();
    await tab.click("Reasoning");
    await tab.shows(".reasoning .markdown", /\w/);
    await tab.shows(".source a", /\w/);
    await tab.click("Get weather");
    await tab.shows(".tool", /City Oslo/);
  },

  async "files can be picked, pasted, dropped and removed"({ tab }) {
    await using folder = await mkdtempDisposable(join(tmpdir(), "callspec-page-"));
    const path = join(folder.path, "picked.gif");
    await writeFile(path, Uint8Array.fromBase64(PIXEL));

    await tab.shows("[aria-label='Attach files']", "");
    await (await tab.page.$("input[type=file]"))?.uploadFile(path);
    await tab.shows(".attachment", "picked.gif");
    await transfer(tab, "paste", ["pasted.pdf"]);
    await tab.shows(".attachment", "picked.gif", "pasted.pdf");
    await transfer(tab, "drop", ["unwanted.pdf", "dropped.pdf"]);
    await tab.shows(".attachment", /picked/, /pasted/, /unwanted/, /dropped/);
    await tab.click("Remove unwanted.pdf", 2);

    await tab.ask("files");
    await tab.shows(".markdown", /picked.gif.*pasted.pdf.*dropped.pdf/);
    await tab.page.reload();
    await tab.shows(".user .attachment", "picked.gif", "pasted.pdf", "dropped.pdf");
    await tab.shows(".user img", "");
  },

  async "too large a file and too many files are refused"({ tab }) {
    await transfer(tab, "drop", ["huge.pdf"], 10 * 2 ** 20 + 1);
    await tab.shows("[role=alert]", "huge.pdf is larger than 10 MiB.");
    const names = Array.from({ length: 11 }, (_, index) => `${index}.pdf`);
    await transfer(tab, "drop", names);
    await tab.shows("[role=alert]", "A message can have at most 10 files.");
    await tab.shows(".attachment", ...names.slice(0, 10));
  },
};

/** A driver cannot put files on the clipboard or drag them in, so this makes up the event. */
async function transfer(tab: Tab, type: "paste" | "drop", names: string[], bytes = 16) {
  await tab.shows("#composer:focus", "");
  await tab.page.evaluate(
    (options) => {
      const data = new DataTransfer();
      for (const name of options.names) {
        data.items.add(
          new File(["%PDF-".padEnd(options.bytes)], name, { type: "application/pdf" }),
        );
      }
      const event = new Event(options.type, { bubbles: true, cancelable: true });
      Object.assign(event, { clipboardData: data, dataTransfer: data });
      document.activeElement?.dispatchEvent(event);
    },
    { type, names, bytes },
  );
}

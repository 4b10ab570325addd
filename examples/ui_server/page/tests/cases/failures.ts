import assert from "node:assert/strict";
import type { Cases } from "../support/tab.ts";

export const failures: Cases = {
  async "a model that hangs shows a sign of work, and can be stopped"({ tab }) {
    await tab.send("hang");
    await tab.shows("[aria-label=Stop], output", "Working…", "");
    await tab.page.reload();
    await tab.shows("output", "Working…");
    await tab.click("Stop");
    await tab.shows(".assistant, output", "Stopped");
    await tab.page.reload();
    await tab.shows(".assistant, output", "Stopped");
  },

  async "a failure keeps its text and its message across a reload"({ tab }) {
    await tab.ask("break");
    await tab.ask("fail");
    await tab.shows(".markdown", /\w/);
    await tab.shows(".problem", /^[^{}]+\.$/, /^[^{}]+\.$/);
    const shown = await tab.texts("article");
    assert.doesNotMatch(shown.join(), /secret-detail/);
    await tab.page.reload();
    await tab.shows("article", ...shown);
  },

  async "Retry under the last message sends it again, with no warning"({ server, tab }) {
    await tab.ask("fail");
    const { promise, resolve } = Promise.withResolvers<"pass">();
    server.gate = (request) => (request.method === "POST" ? promise : "pass");
    await tab.click("Retry");
    await tab.shows("article, output, dialog", "fail", "Working…");
    resolve("pass");
    await tab.shows(".user, [data-status=failed], output, [role=alert]", "fail", /\.$/);
  },

  async "after a proxy's 502 the message is back in the draft"({ server, tab }) {
    await tab.ask("first");
    server.gate = () => "502";
    await tab.send("hello");
    const problem = "Your message was not sent. The server is not available (HTTP 502).";
    await tab.shows(".user, [role=alert], #composer", "first", problem, "hello");
    await tab.page.reload();
    await tab.shows("output, [role=alert], #composer", /Trying again/, problem, "hello");

    server.gate = undefined;
    await tab.shows("nav li, .user, output", "first", "first");
    await tab.click("Send");
    await tab.shows(".markdown, [role=alert]", /first/, "Hello there.");
  },

  async "the server's reason for a refusal is shown"({ server, tab, openTab }) {
    await tab.send("hang");
    await tab.shows("[aria-label=Stop]", "");
    // A tab that cannot read the history does not know that the thread is busy.
    server.gate = (request) => (request.method === "GET" ? "502" : "pass");
    const other = await openTab(`${server.url}?thread=${await tab.threadId()}`);
    await other.send("hello");
    await other.shows("[role=alert], #composer", /^Your message was not sent\. [^{}(]+$/, "hello");
  },

  async "an answer that is cut off keeps its text, and goes on"({ server, tab }) {
    await tab.send("count");
    await tab.shows(".markdown", /^1\D+2/);
    server.gate = () => "502";
    server.cutConnections();
    await tab.shows(".markdown", /^1\D+2/);
    server.gate = undefined;
    await tab.shows("[data-status=done], output", /^1\D+2\D.*39\D+40\D*$/);
  },

  async "after a restart the answer is marked, and the thread is free"({ server, tab }) {
    await tab.send("hang");
    await tab.shows("[aria-label=Stop]", "");
    await server.stop("SIGTERM");
    await server.start();
    await tab.shows(".assistant, output", "The server was interrupted before it had answered.");
    await tab.send("hello");
    await tab.page.waitForSelector("[data-status=done]");
    await tab.page.reload();
    await tab.shows(".assistant", "The server was interrupted before it had answered.", "Hello there.");
  },

  async "after a crash the answer fails with a plain message"({ server, tab }) {
    await tab.send("hang");
    await tab.shows("[aria-label=Stop]", "");
    await server.stop("SIGKILL");
    await tab.shows("output", /Trying again/);
    await server.start();
    await tab.shows(".problem, output", /^[^{}]+\.$/);
    await tab.page.reload();
    await tab.shows(".problem, output", /^[^{}]+\.$/);
    await tab.send("hello");
    await tab.shows(".markdown", "Hello there.");
  },
};

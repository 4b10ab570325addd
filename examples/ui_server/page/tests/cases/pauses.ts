import type { Cases } from "../support/tab.ts";

export const pauses: Cases = {
  async "an approval shows its arguments and waits for a choice"({ tab }) {
    await tab.ask("refund 80");
    await tab.page.keyboard.press("Enter");
    await tab.page.reload();
    await tab.shows(".card dl", "Euros 80");
    await tab.shows(".card button", "Reject", "Approve");
    await tab.click("Approve", 2);
    await tab.shows("[data-status=done] .markdown", /Refunded 80/);

    await tab.ask("refund 80");
    await tab.click("Reject");
    await tab.shows("[data-status=done] .tool", "Refund", "Refund Rejected");
  },

  async "a choice that does not arrive can be made again"({ server, tab }) {
    await tab.ask("refund 80");
    server.gate = (request) => (request.method === "POST" ? "502" : "pass");
    await tab.click("Approve");
    await tab.shows(".problem", /^Your reply was not sent/);
    server.gate = undefined;
    await tab.click("Approve");
    await tab.shows(".markdown", /Refunded 80/);
    await tab.hides(".problem");
  },

  async "a question needs an answer, or can be declined"({ tab }) {
    await tab.ask("survey");
    await tab.click("Answer");
    await tab.shows("form.card :invalid:focus", "");
    await tab.page.keyboard.type("4");
    await tab.page.keyboard.press("Tab");
    await tab.page.keyboard.type("Fine\n");
    await tab.shows("[data-status=done] .markdown", "Thanks for 4 stars: Fine");

    await tab.ask("survey");
    await tab.click("Decline");
    await tab.shows("[data-status=done] .markdown", /^Thanks/, "Another time, then.");
    await tab.hides(".card, output");
  },

  async "a tool runs in the browser, even if it was called while no page was open"({
    server,
    tab,
  }) {
    const zone = await tab.page.evaluate(() => Intl.DateTimeFormat().resolvedOptions().timeZone);
    await tab.send("time zone");
    await tab.shows("[data-status=done] .markdown", new RegExp(RegExp.escape(zone)));

    await server.sendElsewhere("unattended", "time zone");
    await tab.page.goto(`${server.url}?thread=unattended`);
    await tab.shows("[data-status=done] .markdown", new RegExp(RegExp.escape(zone)));
  },
};

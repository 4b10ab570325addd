// The AI SDK's own server: `streamText` behind Node's http. It prints its address, and serves until
// its input ends. `node server.mjs browsers BASE_URL`.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { createOpenAI } from "@ai-sdk/openai";
import { convertToModelMessages, isStepCount, streamText, tool } from "ai";
import { z } from "zod";

const instructions =
  "You are a careful assistant for a small online shop. Use a tool when one fits, and answer briefly.";
const model = createOpenAI({ apiKey: "bench", baseURL: process.argv[3] }).chat("bench-paced");

const define = (description, fields, execute = (input) => input) =>
  tool({ description, inputSchema: z.object(fields), execute });
const tools = {
  add: define("Add two integers and return the sum.", { a: z.int(), b: z.int() }, ({ a, b }) => a + b),
  get_weather: define("Get the weather forecast for a city.", { city: z.string(), days: z.int() }),
  search_docs: define("Search the help pages for a phrase.", { query: z.string(), limit: z.int() }),
  create_ticket: define("Open a support ticket and return its id.", {
    title: z.string(),
    body: z.string(),
    urgent: z.boolean(),
  }),
  convert_currency: define("Convert an amount between two currencies.", {
    amount: z.number(),
    source: z.string(),
    target: z.string(),
  }),
};

const server = createServer(async (request, response) => {
  const messages = await convertToModelMessages((await json(request)).messages);
  const result = streamText({ model, instructions, messages, tools, stopWhen: isStepCount(3) });
  result.pipeUIMessageStreamToResponse(response);
});
server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, () => console.log(`127.0.0.1:${server.address().port}`));
process.stdin.on("end", () => process.exit(0)).resume();

import assert from "node:assert/strict";
import { test } from "node:test";
import { answerOf, fieldsOf, type Schema } from "../src/schema.ts";

const ORDER: Schema = {
  type: "object",
  properties: {
    size: { $ref: "#/$defs/Size" },
    spare: { anyOf: [{ $ref: "#/$defs/Size" }, { type: "null" }] },
    count: { type: "integer" },
    gift: { type: "boolean" },
    note: { type: ["string", "null"] },
    tags: { type: "array" },
  },
  required: ["size", "count", "gift", "tags"],
  $defs: { Size: { oneOf: [{ enum: ["S", "M"] }, { const: "L" }] } },
};

function formOf(values: Record<string, string>): FormData {
  const form = new FormData();
  for (const [name, value] of Object.entries(values)) form.set(name, value);
  return form;
}

test("each property gets the field that suits its type, required ones first", () => {
  const fields = fieldsOf(ORDER).map(({ kind, choices }) => [kind, ...choices].join(" "));
  assert.deepEqual(fields, [
    "choice S M L",
    "integer",
    "choice true false",
    "json",
    "choice S M L",
    "string",
  ]);
});

test("an answer has the schema's types, and leaves out empty fields", () => {
  const form = formOf({ size: '"L"', count: "02", gift: "false", note: "", tags: '["a"]' });
  assert.deepEqual(answerOf(ORDER, form), { size: "L", count: 2, gift: false, tags: ["a"] });
});

test("an answer that is not an object is the value of its one field", () => {
  assert.equal(answerOf({ type: "string" }, formOf({ answer: "12" })), "12");
  assert.equal(answerOf({ type: "number" }, formOf({ answer: ".5" })), 0.5);
});

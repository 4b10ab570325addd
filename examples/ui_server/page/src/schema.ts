// Turns a question's JSON Schema into form fields, and the filled-in form into its answer.

export type Schema = {
  type?: string | string[];
  title?: string;
  description?: string;
  const?: unknown;
  enum?: unknown[];
  oneOf?: Schema[];
  anyOf?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
  minimum?: number;
  maximum?: number;
  $ref?: string;
  $defs?: Record<string, Schema>;
};

export type Field = {
  name: string;
  /** `json` is for what has no control of its own, such as a list. */
  kind: "choice" | "string" | "integer" | "number" | "json";
  choices: unknown[];
  required: boolean;
  schema: Schema;
};

/** One field for each property of an object, or a single one for any other answer. */
export function fieldsOf(root: Schema): Field[] {
  const { properties, required = [] } = root;
  if (!properties) return [toField("answer", resolve(root, root), true)];

  // `required` is in the order of the type's fields, while `properties` may have been sorted.
  const names = new Set([...required, ...Object.keys(properties)]);
  return Array.from(names, (name) =>
    toField(name, resolve(properties[name] ?? {}, root), required.includes(name)),
  );
}

export function answerOf(root: Schema, form: FormData): unknown {
  const entries = fieldsOf(root).flatMap((field) => {
    const text = String(form.get(field.name) ?? "");
    if (!text) return [];
    return [[field.name, field.kind === "string" ? text : parse(field, text)] as const];
  });
  return root.properties ? Object.fromEntries(entries) : entries[0]?.[1];
}

function parse({ kind }: Field, text: string): unknown {
  return kind === "integer" || kind === "number" ? Number(text) : JSON.parse(text);
}

/** Looks through a reference, and through the choice between a type and null. */
function resolve(schema: Schema, root: Schema): Schema {
  const options = schema.anyOf?.filter((option) => option.type !== "null");
  const inner = options?.length === 1 ? options[0] : schema;
  const target = root.$defs?.[inner?.$ref?.replace("#/$defs/", "") ?? ""];
  return { ...target, ...inner, ...schema };
}

function toField(name: string, schema: Schema, required: boolean): Field {
  const type = [schema.type].flat().find((candidate) => candidate !== "null");
  const choices = type === "boolean" ? [true, false] : choicesOf(schema);
  const isScalar = type === "string" || type === "integer" || type === "number";
  const kind = choices.length > 0 ? "choice" : isScalar ? type : "json";
  return { name, kind, choices, required, schema };
}

function choicesOf(schema: Schema): unknown[] {
  if (schema.const !== undefined) return [schema.const];
  if (schema.enum) return schema.enum.filter((choice) => choice !== null);
  const options = schema.oneOf?.map(choicesOf) ?? [];
  return options.every((choices) => choices.length > 0) ? options.flat() : [];
}

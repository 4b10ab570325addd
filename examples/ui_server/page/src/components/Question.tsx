import type { ChangeEvent, SubmitEvent } from "react";
import { answerOf, type Field, fieldsOf, type Schema } from "../schema.ts";
import { formatName, formatScalar, isEmpty, Value } from "./Value.tsx";

/** The input of the tool `ask`. */
export type QuestionInput = { question: string; schema: Schema; data: unknown };

type Props = {
  input: QuestionInput;
  hidden: boolean;
  onAnswer: (answer: unknown) => void;
  onDecline: () => void;
};

export function Question({ input, hidden, onAnswer, onDecline }: Props) {
  function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    onAnswer(answerOf(input.schema, new FormData(event.currentTarget)));
  }

  return (
    <form className="card" aria-label="Question" hidden={hidden} onSubmit={submit}>
      <strong dir="auto">{input.question}</strong>
      {!isEmpty(input.data) && <Value value={input.data} />}
      {fieldsOf(input.schema).map((field) => (
        <fieldset key={field.name}>
          <legend>
            {formatName(field.name)} {!field.required && <span className="muted">(optional)</span>}
          </legend>
          {field.schema.description && <p className="muted">{field.schema.description}</p>}
          <Control field={field} />
        </fieldset>
      ))}
      <div className="buttons">
        <button type="button" onClick={onDecline}>
          Decline
        </button>
        <button className="primary">Answer</button>
      </div>
    </form>
  );
}

function Control({ field }: { field: Field }) {
  const { name, kind, required, schema } = field;
  const common = { name, required, "aria-label": formatName(name) };
  switch (kind) {
    case "choice":
      return field.choices.map((choice, index) => (
        <label key={index}>
          <input type="radio" name={name} required={required} value={JSON.stringify(choice)} />
          {formatScalar(choice)}
        </label>
      ));
    case "string":
      return <input {...common} dir="auto" />;
    case "json":
      return <textarea {...common} placeholder="JSON" onChange={requireJson} />;
    default: {
      const step = kind === "integer" ? 1 : "any";
      return (
        <input {...common} type="number" step={step} min={schema.minimum} max={schema.maximum} />
      );
    }
  }
}

function requireJson({ target }: ChangeEvent<HTMLTextAreaElement>) {
  try {
    if (target.value) JSON.parse(target.value);
    target.setCustomValidity("");
  } catch {
    target.setCustomValidity("Write this as JSON.");
  }
}

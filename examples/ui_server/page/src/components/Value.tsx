/** Shows any JSON value as labelled rows and lists. */
export function Value({ value }: { value: unknown }) {
  if (isEmpty(value)) return <span className="muted">None</span>;
  if (typeof value !== "object") return <bdi className="plain">{formatScalar(value)}</bdi>;
  if (Array.isArray(value)) {
    return (
      <ul className="value">
        {value.map((item, index) => (
          <li key={index}>
            <Value value={item} />
          </li>
        ))}
      </ul>
    );
  }
  return (
    <dl className="value">
      {Object.entries(value!).map(([name, item]) => (
        <div key={name}>
          <dt>{formatName(name)}</dt>
          <dd>
            <Value value={item} />
          </dd>
        </div>
      ))}
    </dl>
  );
}

export function isEmpty(value: unknown): boolean {
  if (value === null || value === undefined) return true;
  return typeof value === "object" && Object.keys(value).length === 0;
}

export function formatScalar(value: unknown): string {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return String(value);
}

/** Turns `get_weather` into `Get weather`. */
export function formatName(name: string): string {
  return name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
}

import { useEffect, useState } from "react";

const INSPECTOR = "/inspect/";

const hasInspector = fetch(INSPECTOR, { method: "HEAD" }).then(
  (reply) => reply.ok,
  () => false,
);

/** A link to what a turn did, if the server records its turns. */
export function InspectLink({ turn }: { turn: string }) {
  const [isShown, setShown] = useState(false);
  useEffect(() => void hasInspector.then(setShown), []);
  if (!isShown) return null;
  return (
    <a className="muted inspect" href={`${INSPECTOR}#turn=${turn}`} target="_blank">
      Inspect
    </a>
  );
}

import type { FileUIPart } from "ai";
import { Icon, IconButton } from "./Icon.tsx";

export function Attachment({ file, onRemove }: { file: FileUIPart; onRemove?: () => void }) {
  const name = file.filename ?? "File";
  return (
    <li className="attachment">
      {file.url.startsWith("data:image/") ? <img src={file.url} alt="" /> : <Icon name="file" />}
      <bdi>{name}</bdi>
      {onRemove && <IconButton icon="close" label={`Remove ${name}`} onClick={onRemove} />}
    </li>
  );
}

import type { ComponentProps } from "react";

const PATHS = {
  attach: "M16 7v9a4 4 0 0 1-8 0V6a2.5 2.5 0 0 1 5 0v10",
  close: "m6 6 12 12M18 6 6 18",
  delete: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  done: "m5 13 4 4L19 7",
  edit: "m4 20 1-5L16 4l4 4L9 19z",
  file: "M6 3h8l4 4v14H6zM13 3v5h5",
  menu: "M4 6h16M4 12h16M4 18h16",
  plus: "M12 5v14M5 12h14",
  retry: "M20 4v5h-5m4.5-.5A8 8 0 1 0 20 13",
  running: "M12 4a8 8 0 1 0 8 8",
  send: "M12 19V5m-6 6 6-6 6 6",
  stop: "M7 7h10v10H7z",
  waiting: "M9 6v12m6-12v12",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className={`icon icon-${name}`} viewBox="0 0 24 24" aria-hidden>
      <path d={PATHS[name]} />
    </svg>
  );
}

type ButtonProps = ComponentProps<"button"> & { icon: IconName; label: string };

/** While `disabled` it can still hold the focus, which a disabled button would drop. */
export function IconButton({ icon, label, disabled, onClick, ...rest }: ButtonProps) {
  return (
    <button
      type="button"
      className="icon-button"
      title={label}
      aria-label={label}
      aria-disabled={disabled}
      onClick={disabled ? undefined : onClick}
      {...rest}
    >
      <Icon name={icon} />
    </button>
  );
}

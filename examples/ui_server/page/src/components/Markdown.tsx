import type { Element, Root, RootContent } from "hast";
import { memo, type ReactNode } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";

const BLOCK = /^(p|h[1-6]|li|blockquote|table|th|td)$/;

const COMPONENTS: Components = {
  a: ({ href, children }) => <Link href={href}>{children}</Link>,
  // Loading an image would send its address, which a model wrote, to any host without a click.
  img: ({ src, alt }) => <Link href={src}>{alt || "Image"}</Link>,
};

/** Renders a model's text. HTML in it is shown as text. */
export const Markdown = memo(function Markdown({ text }: { text: string }) {
  return (
    <div className="markdown">
      <ReactMarkdown
        remarkPlugins={[remarkGfm]}
        rehypePlugins={[() => setDirections]}
        components={COMPONENTS}
      >
        {text}
      </ReactMarkdown>
    </div>
  );
});

/** A link to a web page or a mail address. With any other target it is plain text. */
export function Link({ href, children }: { href?: string; children: ReactNode }) {
  if (!href || !/^(https?:\/\/|mailto:)/i.test(href)) return children;
  return (
    <a href={href} title={href} target="_blank" rel="noreferrer">
      {children}
    </a>
  );
}

function setDirections(root: Root) {
  markBlocks(root, false);
}

/**
 * Lets each block take its direction from its own text. `dir="auto"` skips children that have a
 * `dir`, so the first block inside another gets none, and decides for both.
 */
function markBlocks(parent: Root | Element, firstInherits: boolean) {
  const nodes: RootContent[] = parent.children;
  const children = nodes.filter((node) => node.type === "element");
  for (const [index, child] of children.entries()) {
    const inherits = firstInherits && index === 0;
    const isBlock = BLOCK.test(child.tagName);
    if (isBlock && !inherits) child.properties.dir = "auto";
    markBlocks(child, isBlock || inherits);
  }
}

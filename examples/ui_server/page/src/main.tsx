import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Thread } from "./components/Thread.tsx";
import { ThreadList } from "./components/ThreadList.tsx";
import { ignoreDoubleClicks, keepFocus } from "./input.ts";
import { openThreadId } from "./route.ts";
import { useStore } from "./store.ts";

function App() {
  const id = useStore(openThreadId);
  return (
    <>
      <ThreadList openId={id} />
      <Thread key={id} id={id} />
    </>
  );
}

ignoreDoubleClicks();
keepFocus();
createRoot(document.getElementById("app")!).render(
  <StrictMode>
    <App />
  </StrictMode>,
);

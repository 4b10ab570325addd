import { loadOverview, overview } from "./overview.js";
import { start } from "./page.js";
import { loadRun, runView } from "./run.js";

start({
  title: "control plane",
  server: "The control plane",
  subject: ({ run }) => (run ? `run ${run}` : "overview"),
  load: (route) => (route.run ? loadRun(route) : loadOverview(route)),
  view: (data, route) => (route.run ? runView(data, route) : overview(data, route)),
});

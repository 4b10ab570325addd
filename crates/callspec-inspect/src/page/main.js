import { listView, loadList } from "./list.js";
import { start } from "./page.js";
import { loadTurn, turnView } from "./turn.js";

start({
  title: "inspector",
  server: "The inspector",
  subject: ({ turn }) => (turn ? `turn ${turn}` : "list"),
  load: (route) => (route.turn ? loadTurn(route) : loadList(route)),
  view: (data, route) => (route.turn ? turnView(data, route) : listView(data, route)),
});

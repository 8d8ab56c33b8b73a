// Who is connected, by any protocol.

/** @import { Client, Clients, Page } from "../types.js" */
import { age, get, send } from "./api.js";
import { attempt, dialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { count, duration, number } from "./format.js";
import { Pager } from "./pager.js";
import { button, code, field, form, input, offer, panel, storyLink, table } from "./widgets.js";

const pager = new Pager(load);
const search = input({
  type: "search",
  name: "search",
  placeholder: "Name, user, tenant or address",
  oninput: pager.restart,
});
const ingress = h("select", { name: "ingress", onchange: pager.restart });
const summary = h("p", { class: "note" });
const controls = form("controls", pager.restart, field("Search", search), field("Ingress", ingress), summary);

function query() {
  return `clients?${new URLSearchParams({ search: search.value.trim(), ingress: ingress.value, after: pager.after, limit: "50" })}`;
}

/** @param {Client} client */
async function disconnect({ id, name, address }) {
  const who = name || address;
  const warning = h(
    "p",
    {},
    code(who),
    " loses its connection, and may connect again. To keep it out, take away its login.",
  );
  if (!(await dialog("Disconnect this client?", warning, "Disconnect"))) return;
  await attempt("Could not disconnect the client", async () => {
    await send("DELETE", `clients/${id}`);
    await pager.reload();
    return "Disconnected the client.";
  });
}

async function load() {
  const asked = query();
  /** @type {Clients} */
  const { total, matching, more, clients } = await get(asked);
  if (asked !== query()) return;
  const rows = table(
    ["Name", "Ingress", "User", "Address", "#Connected for", "Actions"],
    clients.map((c) => [
      c.id,
      storyLink(c.name),
      [c.ingress, h("span", { class: "tag" }, c.type)],
      [code(c.user), c.tenant && h("span", { class: "tag" }, c.tenant)],
      code(c.address),
      duration(age(c.since)),
      button("Disconnect", () => disconnect(c), c.name || c.address, "small"),
    ]),
  );
  const none = total ? "No client matches." : "Nobody is connected. Single HTTP requests and datagrams are not listed.";
  show(summary, `${matching < total ? `${number(matching)} of ` : ""}${count(total, "client")}`);
  const keys = clients.map(({ id }) => id);
  await pager.show(keys, more, rows, none);
}

/** @type {Page} */
export const clients = {
  title: "Clients",
  element: h("div", { tabindex: -1 }, panel("Clients", controls, pager.element)),
  refresh(status) {
    offer(ingress, [
      ["", "All"],
      ...Object.keys(status.ingress).map((name) => /** @type {[string, string]} */ ([name, name])),
    ]);
    return load();
  },
};

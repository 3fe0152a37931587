import { auditPage } from "./pages/audit.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { diskPage } from "./pages/disk.js";
import { exchangePage } from "./pages/exchange.js";
import { exchangesPage } from "./pages/exchanges.js";
import { groupPage } from "./pages/group.js";
import { groupsPage } from "./pages/groups.js";
import { limitsPage } from "./pages/limits.js";
import { nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { timersPage } from "./pages/timers.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { tracePage } from "./pages/trace.js";
import { transactionsPage } from "./pages/transactions.js";
import { userPage } from "./pages/user.js";
import { usersPage } from "./pages/users.js";

/**
 * @typedef {object} Route
 * @property {string} path
 * @property {() => import("./lib/dom.js").Child} page
 * @property {{label: string, icon: import("./lib/icons.js").Icon, part?: string, needs?: "admin" | "monitor"}} [menu] A part begins a new one of the menu.
 * @property {string} [under] The path of the menu item that it belongs to.
 */

/** @type {Route[]} */
export const routes = [
  { path: "", page: overviewPage, menu: { label: "Overview", icon: "overview" } },
  { path: "topics", page: topicsPage, menu: { label: "Topics", icon: "topics" } },
  { path: "groups", page: groupsPage, menu: { label: "Groups", icon: "groups" } },
  { path: "trace", page: tracePage, menu: { label: "Trace", icon: "trace", part: "Messages" } },
  { path: "dead-letters", page: deadLettersPage, menu: { label: "Dead letters", icon: "letters" } },
  { path: "timers", page: timersPage, menu: { label: "Timers", icon: "timers" } },
  { path: "transactions", page: transactionsPage, menu: { label: "Transactions", icon: "transactions" } },
  { path: "exchanges", page: exchangesPage, menu: { label: "Exchanges", icon: "exchanges", part: "AMQP" } },
  { path: "queues", page: queuesPage, menu: { label: "Queues", icon: "queues" } },
  { path: "nodes", page: nodesPage, menu: { label: "Nodes", icon: "nodes", part: "Cluster", needs: "monitor" } },
  { path: "disk", page: diskPage, menu: { label: "Disk", icon: "disk", needs: "monitor" } },
  { path: "limits", page: limitsPage, menu: { label: "Clients and limits", icon: "limits", needs: "monitor" } },
  { path: "users", page: usersPage, menu: { label: "Users", icon: "users", part: "Access", needs: "admin" } },
  { path: "audit", page: auditPage, menu: { label: "Audit log", icon: "audit", needs: "admin" } },
  { path: "topic", page: topicPage, under: "topics" },
  { path: "group", page: groupPage, under: "groups" },
  { path: "exchange", page: exchangePage, under: "exchanges" },
  { path: "queue", page: queuePage, under: "queues" },
  { path: "user", page: userPage, under: "users" },
];

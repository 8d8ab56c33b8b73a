// What the console reads of the admin API (docs/api.md), and what its modules ask of each other.

export interface Status {
  site: string;
  version: string;
  started: string;
  reloads: number;
  reload_failures: number;
  verdict: Verdict;
  attention?: Finding[];
  losses?: { count: number }[];
  buffer: { bytes: number; max_bytes: number; room_bytes: number; full: boolean; full_seconds?: number };
  ingress: Record<string, Ingress>;
  routes: Record<string, Route>;
  egress: Record<string, Egress>;
  subscribers: { subscriptions: number; queued: number; retained: number; delivered: number };
  subscribers_rate: number;
  tenants?: Record<string, Tenant>;
  fleet?: { sites: Record<string, FleetSite>; rollout?: Rollout };
  certificates?: { file: string; kind: string; expires: string; days: number }[];
}

export type Level = "fault" | "warning" | "notice" | "good";

export interface Verdict {
  state: "flowing" | "idle" | "waiting" | "discarding" | "stopped";
  level: Level;
  headline: string;
  finding?: number;
  in_rate: number;
  out_rate: number;
  backlog: number;
}

export interface Finding {
  level: Level;
  part: string;
  name?: string;
  what: string;
  cause?: string;
  advice: string;
  since?: string;
  last?: string;
}

export interface Ingress {
  type: string;
  listen?: string;
  cause?: string;
  connections: number;
  accepted: number;
  unrouted: number;
  rate: number;
  details?: { connected?: boolean; targets?: number; troubles?: Record<string, string> };
  sites?: Record<string, Site>;
}

export interface Site {
  offline: boolean;
  elsewhere?: string;
  connected: boolean;
  last_seen?: string;
  address?: string;
  transport?: string;
  version?: string;
  backlog: number;
  lag_seconds: number;
  messages: number;
  commands: number;
}

export interface FleetSite {
  state: "online" | "offline" | "unknown" | "invited" | "revoked";
  hub?: string;
  managed: boolean;
  labels?: Record<string, string>;
  as_of?: string;
  version: string;
  config: string;
  trial?: { rollout: number };
  pending?: number;
  findings: Finding[];
  backlog: number;
  dead: number;
  full_seconds?: number;
}

export interface Rollout {
  number: number;
  state: "running" | "done" | "stopped";
  cause?: string;
  wave: number;
  waves: number;
  running: number;
}

export interface Route {
  index: number;
  from?: string[];
  match: string;
  when?: string;
  lane: string;
  to: string[];
  rate: number;
  held?: number;
  cause?: string;
}

export interface Egress {
  type: string;
  connected: boolean;
  paused?: boolean;
  cause?: string;
  backlog: number;
  behind: boolean;
  refusing?: boolean;
  expire_seconds?: number;
  commands?: { waiting: number; sent: number; first_expires?: string };
  buried: number;
  dead: number;
  delivered: number;
  rate: number;
  drain_seconds?: number;
}

export interface Tenant {
  connections: number;
  accepted: number;
  pushed_back: number;
  buffer_bytes: number;
  buffer_max_bytes: number;
}

export interface Moment {
  time: number;
  rate: number;
  subscribers_rate?: number;
  egress?: { name: string; backlog: number; rate: number }[];
}

export interface Client {
  id: number;
  ingress: string;
  type: string;
  name?: string;
  user?: string;
  tenant?: string;
  address?: string;
  since: string;
}

export interface Clients {
  total: number;
  matching: number;
  more: boolean;
  clients: Client[];
}

export interface Session {
  id: number;
  kind: string;
  name: string;
  user?: string;
  tenant?: string;
  connected: boolean;
  messages: number;
  in_flight: number;
  bytes: number;
  quiet_seconds: number;
  expiry_seconds?: number;
  subscriptions?: { filter: string; qos: number }[];
  members?: string[];
}

export interface Heard {
  name: string;
  user?: string;
  ingress: string;
  last_heard: string;
  connected: boolean;
  accepted: number;
  refused: number;
}

export interface Fate {
  level: Level;
  count: number;
  what: string;
}

export interface Story extends Heard {
  known: boolean;
  answer: Finding;
  unrouted: number;
  totals?: Fate[];
  messages?: { time: string; topic: string; fates: Fate[] }[];
  refusals?: { time: string; count: number; address?: string; cause: string }[];
  connections?: (Client & { ended?: string; cause?: string })[];
  sessions?: Session[];
}

/** Key and payload are base64. */
export interface Content {
  key?: string;
  headers?: [string, string][];
  payload?: string;
  size?: number;
}

export interface Sighting extends Content {
  time: string;
  ingress: string;
  site: string;
  client?: string;
  topic: string;
  cut?: string[];
  routes: string[];
  size: number;
  decoded?: string;
}

export interface Letter extends Content {
  number: number;
  time: string;
  arrived?: string;
  reason: string;
  route: string;
  id: string;
  site: string;
  client?: string;
  topic: string;
  size: number;
}

export interface FoundLetters {
  matching: number;
  through: number;
  partial?: boolean;
  reasons: { reason: string; count: number }[];
  more: boolean;
  letters: Letter[];
}

export interface Result extends Content {
  egress: string;
  lane: string;
  dead?: string;
  after_seconds?: number;
  expire_seconds?: number;
  site?: string;
  topic?: string;
  encoded?: string;
  encrypted?: boolean;
}

export interface RouteAnswer {
  route: string;
  why_not?: string;
  saw?: [string, string][];
  dropped?: Record<string, number>;
  count: number;
  results?: Result[];
}

/** Each tone has a colour and a shape of its own. */
export type Tone = "good" | "idle" | "notice" | "warning" | "fault";

export type Child = Node | string | false | undefined | Child[];

export interface Page {
  title: string;
  element: HTMLElement;
  /** Called about every second while the page is shown. */
  refresh(status: Status): void | Promise<void>;
  leave?(): void;
}

/** Small helpers for the pages. Whatever they show stays text. */

export const element = <T extends HTMLElement = HTMLInputElement>(id: string): T =>
  document.getElementById(id) as T;

export function say(id: string, text = ""): void {
  element(id).textContent = text;
}

export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
): HTMLElementTagNameMap[Tag] {
  return Object.assign(document.createElement(tag), properties);
}

export function list(id: string, lines: string[]): void {
  element(id).replaceChildren(...lines.map((textContent) => make("li", { textContent })));
}

export function showError(error?: unknown): void {
  say("error", error ? (error as Error).message : "");
  element("banner").classList.toggle("bad", Boolean(error));
}

export function downloadLink(name: string, content: string): HTMLAnchorElement {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  return make("a", { href, download: name, textContent: `Save ${name}` });
}

/** The page lies at the coordinator's root, which a proxy may have moved. */
export const SERVER = new URL(".", location.href).href;

/** From the link's fragment, which no request carries. It leaves the address bar at once. */
export function linkToken(): string | undefined {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
  return sessionStorage.getItem("token") ?? undefined;
}

/** What the client is doing. Each event has a sentence for a person to read. */
export interface Progress {
  kind: "notice" | "waiting" | "working" | "report" | "scores";
  text: string;
  round?: number;
}

let listener: ((event: Progress) => void) | undefined;
const said = new Set<string>();

/** A worker holds one client, and so one listener. */
export function listen(next: (event: Progress) => void): void {
  listener = next;
}

export function tell(kind: Progress["kind"], text: string, round?: number): void {
  listener?.({ kind, text, round });
}

/** Once. */
export function notice(text: string): void {
  if (!said.has(text)) tell("notice", text);
  said.add(text);
}

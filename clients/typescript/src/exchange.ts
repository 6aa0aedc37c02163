import type { Msg } from "@nats-io/transport-node";
import { Wakeup } from "./wakeup.ts";

/** The header of a request whose caller can join a reply's pieces, and of each piece. */
export const piecesHeader = "Jobcar-Pieces";

/** The wait for the reply to one request. */
export class Exchange {
  /** The reply's body, once it is whole. */
  reply: string | undefined;
  readonly wakeup = new Wakeup();
  #key = "";
  #pieces: Uint8Array[] = [];

  receive(message: Msg): void {
    if (message.data.length === 0) return; // "no responders"
    const [key = "", number = "1", count = "1"] = message.headers?.get(piecesHeader).match(/\S+/g) ?? [];
    if (number === "1") {
      this.#key = key;
      this.#pieces = [];
    }
    // A reply that has lost a piece is never whole, and its request is sent again.
    if (key !== this.#key || Number(number) !== this.#pieces.length + 1) return;
    this.#pieces.push(message.data);
    if (number !== count) return;
    this.reply ??= Buffer.concat(this.#pieces).toString();
    message.respond(); // the sidecar asks whether tasks have reached their worker
    this.wakeup.notify();
  }
}

// Does one thing to many items, with progress, a way to stop, and an account of what failed.
import { h, redraw } from "../core/dom.js";
import { notice } from "./basics.js";
import { text } from "./text.js";

// A browser has six connections to a host, and the page needs some to stay fresh.
const AT_ONCE = 3;

export class Bulk {
  #total = 0;
  #succeeded = 0;
  #failures = [];
  #stopped = false;
  started = false;

  /** Resolves to whether every item succeeded. `name(item)` says which one failed. */
  async run(items, work, name) {
    this.started = true;
    this.#total = items.length;
    const remaining = items.values();
    const takeTurns = async () => {
      for (const item of remaining) {
        if (this.#stopped) return;
        try {
          await work(item);
          this.#succeeded += 1;
        } catch (error) {
          this.#failures.push([name(item), ": ", text(error.message)]);
        }
        redraw();
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE }, takeTurns));
    return this.#succeeded === items.length;
  }

  stop = () => {
    this.#stopped = true;
  };

  /** `done` is the past tense, such as "replayed". */
  progress(done) {
    const failed = this.#failures.length;
    return [
      h("progress", { max: this.#total, value: this.#succeeded + failed }),
      h(
        "p",
        `${this.#succeeded} of ${this.#total} ${done}`,
        failed > 0 && `, ${failed} failed`,
        this.#stopped && ". Stopped",
      ),
      failed > 0 && notice("bad", h("ul", ...this.#failures.map((failure) => h("li", failure)))),
    ];
  }
}

// Something that the user asked for, with what a view needs to show that it is working or has failed.
import { redraw } from "./dom.js";
import { refresh } from "./queries.js";

export class Action {
  working = false;
  error;

  /** Runs `work`, unless it already runs. Resolves to whether it succeeded. */
  async run(work) {
    if (this.working) return false;
    this.working = true;
    this.error = undefined;
    redraw();
    try {
      await work();
    } catch (error) {
      this.error = error;
    }
    this.working = false;
    refresh(); // A failure, too, may mean that things have changed.
    redraw();
    return !this.error;
  }
}

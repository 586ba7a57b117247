import { render } from "preact";
import { App } from "./app.js";
import { followLink } from "./sign-in.js";

// A link that is pasted into an open tab changes only the fragment, and loads no page.
addEventListener("hashchange", async () => {
  if (await followLink()) location.reload();
});
void followLink().then(() => render(<App />, document.body.appendChild(document.createElement("div"))));

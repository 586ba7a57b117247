import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { Card, Notice } from "./parts/layout.js";

/** The key goes out once, in a header, and is kept nowhere. */
async function signIn(key: string): Promise<boolean> {
  const headers = { authorization: `Bearer ${key.trim()}` };
  const response = await fetch("api/pass", { method: "POST", headers }).catch(() => null);
  return response?.ok === true;
}

/** Uses the key in a link that `view` printed, and takes it out of the address. Gives whether there was one. */
export async function followLink(): Promise<boolean> {
  const key = location.hash.match(/^#key=(.*)/)?.[1];
  if (key === undefined) return false;
  history.replaceState(null, "", "#/");
  await signIn(key);
  return true;
}

export function SignIn(): VNode {
  const [key, setKey] = useState("");
  const [refused, setRefused] = useState(false);
  async function submit(event: Event): Promise<void> {
    event.preventDefault();
    if (await signIn(key)) location.reload();
    else setRefused(true);
  }
  return (
    <form class="sign-in" onSubmit={submit}>
      <Card
        title="Sign in"
        note="Open the link that rollcage view printed, or give the key in ROLLCAGE_ADMIN_KEY or in the store's admin.key."
      >
        <div class="stack">
          <label>
            Admin key
            <input type="password" autocomplete="off" required onInput={(event) => setKey(event.currentTarget.value)} />
          </label>
          {refused && <Notice>The server did not accept that key.</Notice>}
          <button type="submit" class="button primary">
            Open the viewer
          </button>
        </div>
      </Card>
    </form>
  );
}

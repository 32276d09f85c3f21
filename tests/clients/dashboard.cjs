// Uses the dashboard as an operator would: node dashboard.cjs STEPS URL. ANDON_TEST_SHOTS names a folder for screenshots.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const MARKUP = "<img src=x onerror=alert(1)>";
const [steps, url] = process.argv.slice(2);

async function operate(page) {
  const see = (text) => page.locator("main").getByText(text).first().waitFor();
  const row = (text) => page.getByRole("row").filter({ hasText: text });
  const visit = async (name) => {
    if (process.env.ANDON_TEST_SHOTS)
      await page.screenshot({ path: `${process.env.ANDON_TEST_SHOTS}/before ${name}.png` });
    assert.equal(await page.locator("img").count(), 0);
    await page.locator("nav").getByText(name).click();
  };
  const act = async (place, name, said = "done") => {
    await place.getByRole("button", { name }).click();
    await page.getByLabel("Your name").fill("夜班");
    await page.getByLabel("Why").fill(MARKUP);
    await page.keyboard.press("Enter");
    await page
      .getByRole("status")
      .getByText(new RegExp(`^${name} .*: ${said}$`))
      .waitFor();
  };

  await page.getByRole("heading", { name: "冲压车间" }).waitFor();
  await page.locator(".figures b.good").getByText(/[1-9]/).waitFor();
  await row("equipment").getByText("up").waitFor();
  await row("counter").getByText("of 128 MiB").waitFor();
  await row("counter").getByRole("button", { name: "Pause" }).click();
  await page.getByRole("button", { name: "Cancel" }).click();
  await act(row("counter"), "Pause");
  await row("counter").getByText("paused").waitFor();
  await page.locator("section", { hasText: "Backlog" }).locator("b.warn").getByText(/[1-9]/).waitFor();
  await act(row("counter"), "Resume");
  await act(row("counter"), "Roll back");
  await see("was rolled back");

  await visit("Dead letters");
  await page.getByRole("link", { name: "reject" }).click();
  await row("单/1").getByRole("link").first().click();
  await see(`备注 ${MARKUP}`);
  await see("9007199254740993");
  await act(row("单/2"), "Discard", "1 discarded");
  await act(row("reject"), "Replay", "2 replayed");
  await act(row("trap"), "Discard", "1 discarded");
  await row("trap").waitFor({ state: "detached" });

  await visit("Trace");
  await page.getByLabel("Uid").fill(`单/1?${MARKUP}`);
  await page.keyboard.press("Enter");
  await row("replayed").getByText("by 夜班").waitFor();

  await visit("Alerts");
  await see(`温度过高 ${MARKUP}`);
  await visit("Alerts");
  await act(page.locator("article.alarm", { hasText: "冲压机-17" }), "Clear");
  await see("No open alerts");

  await visit("Switches");
  await page.getByLabel("Event, such as").fill("1:9");
  await act(page, "Turn off");
  await act(row("event 1:9 is off"), "Turn on");
  await see("Nothing is off");

  await visit("Audit");
  await row("switch on").getByText(MARKUP).waitFor();
  await visit("Overview");
}

async function unlock(page) {
  for (const token of ["wrong", "p", "a"]) {
    const answered = page.waitForResponse(
      (response) => response.request().headers().authorization === `Bearer ${token}`,
    );
    await page.locator("dialog[open]").getByLabel("Token").fill(token);
    assert.equal(await page.getByText("counter").count(), 0);
    await page.keyboard.press("Enter");
    await (await answered).finished();
  }
  await page.getByText("counter").waitFor();
}

async function main() {
  const browser = await chromium.launch({ executablePath: process.env.ANDON_TEST_BROWSER, args: ["--disable-quic"] });
  const [page, faults] = [await browser.newPage({ viewport: { width: 1280, height: 720 } }), []];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error));
  page.on("dialog", () => faults.push("a script in an event ran"));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`it loaded ${request.url()}`));
  try {
    await page.goto(url);
    await { operate, unlock }[steps](page);
  } finally {
    await browser.close();
    assert.deepEqual(faults, []);
  }
}

main();

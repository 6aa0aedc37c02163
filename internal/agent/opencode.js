// An opencode plugin that makes it ask before it acts, and keeps every rule that denies.
// opencode.go says why a setting will not do. Among opencode's rules, the last that matches wins.
const harmless = ["read", "glob", "grep", "list", "lsp", "skill", "task", "todowrite"];
const ask = (rule) => typeof rule === "object"
  ? Object.fromEntries(Object.entries(rule).map(([pattern, action]) => [pattern, ask(action)]))
  : rule === "allow" ? "ask" : rule;
const asking = (rules) => Object.fromEntries(Object.entries(rules ?? {})
  .filter(([tool, rule]) => tool !== "**" && !(tool === "*" && rule === "allow"))
  .map(([tool, rule]) => [tool, harmless.includes(tool) ? rule : ask(rule)]));

export default async () => ({
  async config(config) {
    const servers = Object.keys(config.mcp ?? {}).map((name) => name.replace(/[^\w-]/g, "_") + "_");
    // With the star, a key of the user's does not take the place of one of these.
    const defaults = ["edit", "bash", "webfetch", "websearch", ...servers].map((tool) => [tool + "*", "ask"]);
    const users = { ...config.permission, ...JSON.parse(process.env.USERS_OPENCODE_PERMISSION || "{}") };
    config.agent ??= {};
    for (const name of ["plan", "explore"]) { // the defaults would override their built-in rule
      const agent = config.agent[name] ??= {};
      agent.permission = { "edit*": "deny", ...agent.permission };
    }
    for (const agent of Object.values(config.agent)) agent.permission = asking(agent.permission);
    config.experimental = { ...config.experimental, continue_loop_on_deny: true };
    config.permission = { ...Object.fromEntries(defaults), ...asking(users) };
  },
});

"""Every setting, with its type, default and meaning. The settings reference is made from this."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
Protocol = Literal["openai-chat", "openai-responses", "anthropic-messages"]
PROTOCOLS: tuple[Protocol, ...] = get_args(Protocol)
SandboxMode = Literal["workspace", "read-only", "strict", "off"]

Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Dollars = Annotated[float, Meta(ge=0, le=1e9)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Temperature = Annotated[float, Meta(ge=0, le=2)]
Share = Annotated[float, Meta(gt=0, le=1)]
Seed = Annotated[int, Meta(ge=0, le=2**31 - 1)]
# These two are also read from text such as "30m" and "2GB".
Seconds = Annotated[float, Meta(gt=0, le=1e9, title="duration")]
Bytes = Annotated[int, Meta(ge=1, title="size")]


def doc(text: str) -> Meta:
    return Meta(description=text)


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens. Cache prices default to the input price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class Provider(Struct, frozen=True, forbid_unknown_fields=True):
    """A custom server for one of the three protocols.

    Using a preset's name overrides that preset.
    """

    base_url: str | None = None
    protocol: Protocol | None = None
    key_variable: str | None = None
    default_model: str | None = None
    context_window: Count | None = None
    headers: dict[str, str] = {}


HookEvent = Literal["start", "before_cell", "after_cell", "after_change", "end"]


class Hook(Struct, frozen=True, forbid_unknown_fields=True):
    """A shell command that gets JSON on its standard input. Its exit status decides."""

    on: HookEvent
    command: Annotated[str, Meta(min_length=1)]
    timeout: Seconds = 60.0
    sandbox: bool = True


PATH_SETTINGS = ("allow_write", "allow_read", "deny_read")  # each is a list of paths


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # Models
    model: Annotated[str | None, doc("PROVIDER/NAME. Unset: chosen by the available keys")] = None
    base_url: Annotated[str | None, doc("The model's server; ends in /v1")] = None
    fallback_model: Annotated[str | None, doc("Answers if the model fails or refuses")] = None
    side_model: Annotated[str | None, doc("For `llm`, summaries and other side calls")] = None
    thinking: Annotated[Thinking | None, doc("Reasoning effort. Unset: the model's own")] = None
    tool_mode: Annotated[
        Literal["auto", "native", "text"],
        doc("`text`: fenced blocks are cells. `auto`: for small models, or if native calls fail"),
    ] = "auto"
    prompt: Annotated[
        Literal["auto", "full", "lean"], doc("The base prompt. `auto`: lean for small models")
    ] = "auto"
    previews: Annotated[bool, doc("The lean prompt shows the files that a request names")] = True
    context_window: Annotated[Count | None, doc("Tokens. Unset: the model's, or 128,000")] = None
    max_output_tokens: Annotated[Count | None, doc("Cap on one reply. Unset: by the model")] = None
    temperature: Annotated[
        Temperature | None, doc("Sampling temperature. Unset: the server's own")
    ] = None
    top_p: Annotated[Share | None, doc("Probability mass that is sampled from")] = None
    seed: Annotated[Seed | None, doc("Sampling seed, where the server takes one")] = None
    extra_body: Annotated[dict[str, Any], doc("More fields for each request's JSON")] = {}
    providers: Annotated[dict[str, Provider], doc("Custom providers, by name")] = {}
    prices: Annotated[dict[str, Price], doc("Prices by PROVIDER/NAME, over the catalog's")] = {}
    retries: Annotated[Natural, doc("Further tries of a failed model call")] = 6
    wait_for_provider: Annotated[
        bool | None, doc("Wait out outages. Unset: if unattended, and `retries` is unset")
    ] = None
    retry_delay: Annotated[Seconds, doc("First wait before a retry; it doubles")] = 0.5
    max_retry_wait: Annotated[Seconds, doc("Longest Retry-After that is waited out")] = 600.0
    first_token_timeout: Annotated[Seconds, doc("Wait for a reply's first token")] = 600.0
    stall_timeout: Annotated[Seconds, doc("Silence in mid-reply that counts as a stall")] = 120.0
    max_requests: Annotated[Count, doc("Calls in flight to one provider")] = 256
    http_client: Annotated[
        Literal["auto", "httpx2"], doc("For model calls. `auto`: httpx2 only through a proxy")
    ] = "auto"

    # Kernel
    cell_timeout: Annotated[Seconds, doc("A cell is interrupted after this")] = 300.0
    interrupt_grace: Annotated[Seconds, doc("Wait before an interrupted kernel is replaced")] = 3.0
    output_limit: Annotated[Count, doc("Characters of a cell's output that the model sees")] = 16000
    output_spool: Annotated[Bytes, doc("How much of a long output is kept on disk")] = 64_000_000
    input_limit: Annotated[Bytes, doc("Largest piped input or @file")] = 4_000_000_000
    snapshot_limit: Annotated[Bytes, doc("Largest variable that is saved")] = 2_000_000_000
    job_reminder: Annotated[Seconds, doc("Wait for a job before asking about it; doubles")] = 300.0
    tidy_above: Annotated[Bytes, doc("Kernel size at which stale variables go to disk")] = (
        2_000_000_000
    )
    kernel_memory: Annotated[Bytes | None, doc("Memory cap of each kernel")] = None
    kernel_command: Annotated[tuple[str, ...], doc("Prefix that starts a kernel elsewhere")] = ()
    kernel_python: Annotated[str | None, doc("The Python with hames, under that prefix")] = None
    install_packages: Annotated[bool, doc("Install a common package when a cell imports it")] = True

    # Context
    compact_at: Annotated[
        float, Meta(ge=0.1, le=0.95), doc("Compact at this share of the window")
    ] = 0.8
    summarizer: Annotated[str, doc("Writes a compaction's summary; extensions add more")] = "model"
    llm_concurrency: Annotated[Count, doc("`llm` calls in flight for one session")] = 16
    keep_side_calls: Annotated[bool, doc("Journal the text of `llm` and summary calls")] = True
    corrections: Annotated[Natural, doc("Chances to correct an unusable reply or answer")] = 3
    max_repeats: Annotated[Count | None, doc("Identical rounds of cells that end a run")] = 20

    # Parts of the harness, which the lab switches to measure them
    tools: Annotated[Literal["ipython", "shell"], doc("`shell`: bash, read, write, edit")] = (
        "ipython"
    )
    context_variable: Annotated[bool, doc("Off: input goes into the prompt, cut to fit")] = True
    history: Annotated[bool, doc("Whether the kernel has `history`")] = True
    llm: Annotated[bool, doc("Whether the kernel has `llm`")] = True
    compaction: Annotated[bool, doc("Off: a full window ends the run")] = True
    instruction_files: Annotated[bool, doc("Whether AGENTS.md and CLAUDE.md are read")] = True
    other_agents_files: Annotated[
        bool, doc("Whether your files for other agents (~/.claude, ~/.codex, ~/.agents) are read")
    ] = True
    prompt_without: Annotated[
        tuple[Literal["strategy", "conduct"], ...], doc("Sections left out of the base prompt")
    ] = ()
    instructions: Annotated[str, doc("Text added to the start of every session")] = ""

    # The continual harness
    frozen: Annotated[bool, doc("Refuse every change to harness state")] = False
    prompt_notes: Annotated[bool, doc("Whether agents have prompt notes")] = True
    memories: Annotated[bool, doc("Whether agents have memories")] = True
    skills: Annotated[bool, doc("Whether agents have skills, learned or in folders")] = True
    subagent_specs: Annotated[bool, doc("Whether agents have sub-agent specs")] = True
    harness_tokens: Annotated[Count, doc("Room for entries in a session's context")] = 3000
    auto_refine: Annotated[bool, doc("Refine when the journal shows cause")] = True
    max_auto_refines: Annotated[Natural, doc("Automatic refinements under one host")] = 10
    refine_model: Annotated[str | None, doc("The refiner. Unset: `side_model`")] = None
    refine_mode: Annotated[
        Literal["apply", "approve", "preview"], doc("Edits apply, wait for review or only show")
    ] = "apply"
    skill_check_timeout: Annotated[Seconds, doc("A skill's check fails after this")] = 60.0
    mcp_timeout: Annotated[Seconds, doc("Wait for an MCP server to start or answer")] = 120.0

    # Limits of the whole tree
    max_turns: Annotated[Count | None, doc("Model turns")] = None
    max_tokens: Annotated[Count | None, doc("Input and output tokens, cached ones too")] = None
    max_fresh_tokens: Annotated[Count | None, doc("Tokens, without those read from cache")] = None
    max_cost: Annotated[Dollars | None, doc("US dollars")] = None
    max_time: Annotated[Seconds | None, doc("Working time")] = None

    # Sub-agents
    max_depth: Annotated[Natural, doc("Levels of children below the root")] = 3
    max_agents: Annotated[Count, doc("Children working at once; the rest queue")] = 32
    max_children: Annotated[Count, doc("Children that one tree may hold")] = 5000
    max_kernels: Annotated[Count, doc("Live kernels beyond which idle ones unload")] = 256
    idle_unload: Annotated[Seconds, doc("An idle child is unloaded after this")] = 1800.0
    min_free_memory: Annotated[Bytes, doc("Below this, idle children unload")] = 500_000_000
    inbox_limit: Annotated[Count, doc("Unread messages at which senders wait")] = 100
    answer_delay: Annotated[Seconds, doc("How long an answer waits for its siblings'")] = 10.0

    # Background hosts and front ends
    host_linger: Annotated[Seconds, doc("An idle host without clients exits after this")] = 10.0
    host_restarts: Annotated[Natural, doc("Crashes in a row after which a host stays down")] = 5
    notify: Annotated[str | None, doc("A command to run when a session asks, ends or fails")] = None
    notify_timeout: Annotated[Seconds, doc("That command is ended after this")] = 30.0
    acp_ask: Annotated[bool, doc("An ACP client may answer questions and grant access")] = True
    max_schedules: Annotated[Count, doc("Heartbeats and schedules of one session")] = 50
    theme: Annotated[Literal["auto", "dark", "light"], doc("Colours of the terminal UI")] = "auto"
    otel: Annotated[bool, doc("Export OpenTelemetry spans")] = False

    # Extending
    extensions: Annotated[tuple[str, ...], doc("Python modules or files with `setup(hames)`")] = ()
    hooks: Annotated[tuple[Hook, ...], doc("Shell commands that run around cells and runs")] = ()

    # Sandbox
    sandbox: Annotated[SandboxMode, doc("What cells may touch")] = "workspace"
    network: Annotated[bool, doc("Whether cells may use the network")] = True
    allow_hosts: Annotated[
        tuple[str, ...], doc("Closes the network but for these hosts; `registries` is a preset")
    ] = ()
    allow_ports: Annotated[tuple[Port, ...], doc("TCP ports open without the network")] = ()
    allow_write: Annotated[tuple[str, ...], doc("More folders that cells may write")] = ()
    allow_read: Annotated[tuple[str, ...], doc("Credential stores that cells may read")] = ()
    deny_read: Annotated[tuple[str, ...], doc("More paths that cells may not read")] = ()
    cache_overlays: Annotated[bool, doc("Show your tool caches through overlays, on Linux")] = True
    pass_env: Annotated[tuple[str, ...], doc("Secret-looking variables that cells may see")] = ()

    # Autonomy
    autonomous: Annotated[bool, doc("Continue until the gates pass or a limit is reached")] = False
    gates: Annotated[tuple[str, ...], doc("Commands that must pass before work is done")] = ()
    protect: Annotated[tuple[str, ...], doc("Globs whose files the agent cannot change")] = ()
    may_change: Annotated[
        tuple[str, ...], doc("Test configuration and new files that a pass may depend on")
    ] = ()
    evidence: Annotated[bool, doc("A pass needs evidence that the protected tests ran")] = True
    held_out: Annotated[str | None, doc("A folder that only gates can read")] = None
    gate_timeout: Annotated[Seconds, doc("A gate fails after this")] = 600.0
    gate_retries: Annotated[Natural | None, doc("Failed gate runs that may be retried")] = None
    max_continuations: Annotated[Natural, doc("Times the host may continue the agent")] = 100
    max_stalls: Annotated[Count, doc("Turns in a row without progress that end a run")] = 3
    checkpoints: Annotated[bool, doc("Checkpoint the workspace before each user turn")] = True
    checkpoint_files: Annotated[Count, doc("A workspace with more files is skipped")] = 100_000
    checkpoint_file_size: Annotated[Bytes, doc("Larger files are left out")] = 20_000_000
    checkpoint_space: Annotated[Bytes, doc("Disk space for one workspace's checkpoints")] = (
        2_000_000_000
    )

    @property
    def open_network(self) -> bool:
        return self.network and not self.allow_hosts

    @property
    def some_network(self) -> bool:
        return self.network or bool(self.allow_hosts)

    @property
    def reaches_registries(self) -> bool:
        return self.open_network or "registries" in self.allow_hosts

    @property
    def unattended(self) -> bool:
        """Whether a run is autonomous even without a goal."""
        return self.autonomous or bool(self.gates)

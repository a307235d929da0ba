"""Downloads and conversion use a fake hub with a synthetic model. The chat template tests run the starter."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import aiohttp
import gguf
import numpy as np
import pytest

from agents import providers
from agents.providers.base import ModelInput, ToolSpec
from agents.providers.errors import Misconfigured
from agents.providers.local.defaults import SMOLLM2_DEFAULTS, ModelDefaults, get_model_defaults
from agents.providers.local.weights import STARTER_FILE, STARTER_REPOSITORY, STARTER_REVISION, fetch_weights
from conversation.entries import Entry, ToolCall, ToolResult

REPOSITORY = "owner/model"
HEAD_REVISION = "f" * 40
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_act": "silu",
    "hidden_size": 32,
    "intermediate_size": 64,
    "max_position_embeddings": 128,
    "num_attention_heads": 8,
    "num_hidden_layers": 1,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_scaling": None,
    "rope_theta": 10000,
    "vocab_size": 4,
}
TOKENIZER = {
    "added_tokens": [{"id": 0, "content": "<|im_end|>", "special": True}],
    "normalizer": None,
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
        ],
    },
    "model": {"type": "BPE", "vocab": {"ab": 3, "a": 1, "b": 2, "<|im_end|>": 0}, "merges": ["a b"]},
}
TENSOR_SHAPES = {
    "model.embed_tokens.weight": (4, 32),
    "model.layers.0.self_attn.q_proj.weight": (32, 32),
    "model.layers.0.self_attn.k_proj.weight": (8, 32),
    "model.layers.0.self_attn.v_proj.weight": (8, 32),
    "model.norm.weight": (32,),
}


def write_tensors(path, dtype):
    """Write a safetensors file in which every value is the index of its row."""
    header, data = {}, b""
    for name, shape in TENSOR_SHAPES.items():
        encoded = gguf.quantize(np.indices(shape, np.float32)[0], gguf.GGMLQuantizationType[dtype]).tobytes()
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(encoded)]}
        data += encoded
    encoded_header = json.dumps(header).encode()
    path.write_bytes(len(encoded_header).to_bytes(8, "little") + encoded_header + data)


class FakeHub:
    """Serves `directory` as every repository, and records the downloads."""

    def __init__(self, directory):
        self.directory = directory
        self.downloads = []
        self.revisions = set()

    def write_json(self, filename, value):
        (self.directory / filename).write_text(json.dumps(value))

    def get_model_info(self, repository, *, revision, files_metadata):
        files = [SimpleNamespace(rfilename=path.name, size=path.stat().st_size) for path in self.directory.iterdir()]
        return SimpleNamespace(sha=revision or HEAD_REVISION, siblings=files)

    def download_file(self, repository, filename, *, revision, local_dir):
        self.downloads.append(f"{repository}/{filename}")
        self.revisions.add(revision)
        (local_dir / filename).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(self.directory / filename, local_dir / filename)


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    hub = FakeHub(tmp_path_factory.mktemp("hub"))
    hub.write_json("config.json", CONFIG)
    hub.write_json("tokenizer.json", TOKENIZER)
    hub.write_json("tokenizer_config.json", {"eos_token": "<|im_end|>"})
    write_tensors(hub.directory / "model.safetensors", "BF16")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.model_info", hub.get_model_info)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", hub.download_file)
    return hub


def test_a_gguf_file_is_downloaded_once(hub, tmp_path):
    (hub.directory / "q4").mkdir()
    (hub.directory / "q4/model.gguf").touch()
    paths = {fetch_weights("owner/model-GGUF/q4/model.gguf", tmp_path) for _ in range(2)}
    assert hub.downloads == ["owner/model-GGUF/q4/model.gguf"]
    assert paths == {tmp_path / "owner/model-GGUF/q4/model.gguf"}


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
def test_conversion_keeps_values_and_interleaves_query_and_key_rows(hub, tmp_path, dtype):
    write_tensors(hub.directory / "model.safetensors", dtype)
    reader = gguf.GGUFReader(fetch_weights(REPOSITORY, tmp_path))
    values = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type).round() for tensor in reader.tensors}
    assert values["blk.0.attn_q.weight"][:8, 0].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]
    assert values["blk.0.attn_k.weight"][:, 0].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]
    assert values["blk.0.attn_v.weight"][:, 0].tolist() == list(range(8))
    assert values["output_norm.weight"].tolist() == list(range(32))


def test_conversion_keeps_the_vocabulary_and_chat_template(hub, tmp_path):
    (hub.directory / "chat_template.jinja").write_text("{{ messages }}")
    fields = gguf.GGUFReader(fetch_weights(REPOSITORY, tmp_path)).fields
    assert fields["tokenizer.ggml.tokens"].contents() == ["<|im_end|>", "a", "b", "ab"]
    assert fields["tokenizer.chat_template"].contents() == "{{ messages }}"


@pytest.mark.parametrize(("model", "revision"), [("", STARTER_REVISION), (REPOSITORY, HEAD_REVISION)])
def test_concurrent_calls_convert_one_revision_once(hub, tmp_path, model, revision):
    with ThreadPoolExecutor() as pool:
        paths = set(pool.map(fetch_weights, [model] * 4, [tmp_path] * 4))
    assert paths == {path for path in tmp_path.rglob("*.*") if path.suffix != ".lock"}
    assert (len(hub.downloads), hub.revisions) == (4, {revision})


@pytest.mark.parametrize(
    ("model", "filename"),
    [("", STARTER_FILE), (STARTER_REPOSITORY, STARTER_FILE), (REPOSITORY, "owner/model-Q8_0.gguf")],
)
def test_a_converted_model_needs_no_hub(hub, tmp_path, model, filename):
    shutil.rmtree(hub.directory)
    (tmp_path / "owner").mkdir()
    (tmp_path / filename).touch()
    assert fetch_weights(model, tmp_path) == tmp_path / filename


def test_a_failed_conversion_leaves_no_model_and_can_be_retried(hub, tmp_path):
    (hub.directory / "model.safetensors").write_text("corrupt")
    with pytest.raises(Misconfigured, match="could not be converted"):
        fetch_weights(REPOSITORY, tmp_path)
    write_tensors(hub.directory / "model.safetensors", "BF16")
    assert len(gguf.GGUFReader(fetch_weights(REPOSITORY, tmp_path)).tensors) == len(TENSOR_SHAPES)


@pytest.mark.parametrize(
    ("filename", "content", "expected_reason"),
    [
        ("config.json", CONFIG | {"architectures": ["Qwen3ForCausalLM"]}, "Qwen3ForCausalLM"),
        ("config.json", CONFIG | {"rope_scaling": {"rope_type": "llama3"}}, "sets rope_scaling"),
        ("config.json", CONFIG | {"rope_theta": None}, "no rope_theta"),
        ("config.json", CONFIG | {"intermediate_size": 48}, "intermediate_size=48"),
        ("config.json", CONFIG | {"head_dim": 8}, "head_dim=8"),
        ("config.json", CONFIG | {"vocab_size": 8}, "vocab_size=8"),
        ("config.json", [], "malformed"),
        ("tokenizer.json", TOKENIZER | {"pre_tokenizer": {"type": "Metaspace"}}, "byte-level BPE"),
        ("tokenizer.json", TOKENIZER | {"normalizer": {"type": "NFC"}}, "byte-level BPE"),
        ("tokenizer.json", TOKENIZER | {"added_tokens": [{"content": "<new>", "special": True}]}, "<new>"),
    ],
)
def test_an_unsupported_model_is_rejected_before_its_tensors_download(
    hub, tmp_path, filename, content, expected_reason
):
    hub.write_json(filename, content)
    with pytest.raises(Misconfigured, match=f"{expected_reason}.*Name a GGUF file"):
        fetch_weights(REPOSITORY, tmp_path)
    assert f"{REPOSITORY}/model.safetensors" not in hub.downloads


def test_a_repository_without_a_single_tensor_file_is_rejected(hub, tmp_path):
    (hub.directory / "model.safetensors").rename(hub.directory / "model-00001-of-00002.safetensors")
    with pytest.raises(Misconfigured, match=r"no model\.safetensors.*Name a GGUF file"):
        fetch_weights(REPOSITORY, tmp_path)
    assert hub.downloads == []


def test_a_hub_error_is_a_download_failure(hub, tmp_path):
    shutil.rmtree(hub.directory)
    with pytest.raises(Misconfigured) as raised:
        fetch_weights(REPOSITORY, tmp_path)
    assert raised.value.code == "model_download_failed"


@pytest.mark.parametrize("model", ["model", "models/missing.gguf", "owner/..", "owner/model/a/../../b.gguf", "a/b/c"])
def test_an_invalid_name_is_rejected(hub, tmp_path, model):
    with pytest.raises(Misconfigured, match="neither a file nor a hub name"):
        fetch_weights(model, tmp_path)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("HuggingFaceTB/SmolLM2-1.7B-Instruct", SMOLLM2_DEFAULTS),
        ("owner/model-GGUF/smollm2-1.7b-instruct-q4_k_m.gguf", SMOLLM2_DEFAULTS),
        ("/SmolLM2-1.7B-Instruct/other.gguf", ModelDefaults()),
        (REPOSITORY, ModelDefaults()),
    ],
)
def test_defaults_depend_on_the_last_component_of_the_name(model, expected):
    assert get_model_defaults(model) == expected


@pytest.fixture
async def create_provider(settings):
    def create_provider(**options):
        name = f"local:{STARTER_REPOSITORY}"
        settings.MATRIX = {"MODEL_OPTIONS": {name: {"context_tokens": 512, "threads": 1, **options}}}
        return providers.get_provider(name)

    yield create_provider
    await providers.close_providers()


async def render_prompt(provider, messages, tools=()):
    """Return the prompt that the provider's llama.cpp server renders for a chat completion request."""
    provider.prepare()
    body = {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in tools]}
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {provider.endpoint.api_key}"}) as session,
        session.post(f"{provider.process.url}/apply-template", json=body, raise_for_status=True) as response,
    ):
        return (await response.json())["prompt"]


async def test_llama_cpp_parses_the_templates_call_format(create_provider):
    """The starter was not trained to call tools, so it copies the format from the earlier calls."""
    schema = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
    entries = []
    for number in (3, 5):
        example = ToolCall(f"call_{number}", "find_order", json.dumps({"number": number}))
        entries += [
            Entry("user", f"Find order {number}."),
            Entry.from_parts("assistant", [example]),
            Entry.from_parts("tool", [ToolResult(example.id, "Shipped")]),
            Entry("assistant", "It has shipped."),
        ]
    entries.append(Entry("user", "Find order 7."))
    model_input = ModelInput("Be brief.", entries, [ToolSpec("find_order", "Find an order.", schema)], max_tokens=60)

    [call] = (await create_provider(body={"temperature": 0}).complete(model_input)).entry.calls

    assert (call.name, json.loads(call.arguments)) == ("find_order", {"number": 7})


async def test_the_template_renders_tools_calls_and_results(create_provider):
    properties = {
        "number": {"anyOf": [{"type": "null"}, {"type": "integer", "minimum": 1}], "description": "Its number."},
        "fields": {"type": "array", "items": {"enum": ["item", "total"]}},
        "note": {},
        "parent": {"$ref": "#/$defs/Node"},
    }
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    parameters = {"type": "object", "properties": properties, "$defs": {"Node": node}}
    tools = [
        {"name": "find", "description": "Find it.", "parameters": parameters},
        {"name": "list", "description": "", "parameters": {"type": "object"}},
    ]
    calls = [{"name": "find", "arguments": '{"number": 7}'}, {"name": "list", "arguments": "{}"}]
    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "tool_calls": [{"type": "function", "function": call} for call in calls]},
        {"role": "tool", "content": "teapot"},
        {"role": "tool", "content": "7, 8"},
    ]

    prompt = await render_prompt(create_provider(), messages, tools)

    definitions = json.loads(prompt.partition("<tools>")[2].partition("</tools>")[0])
    assert "next" in definitions[0]["parameters"].pop("parent")["properties"]
    assert [definition["parameters"] for definition in definitions] == [
        {
            "number": {"type": "integer", "description": "Its number."},
            "fields": {"type": "array", "items": {"enum": ["item", "total"]}},
            "note": {},
        },
        {},
    ]
    expected_calls = '[{"name": "find", "arguments": {"number": 7}}, {"name": "list", "arguments": {}}]'
    results = prompt.partition(f"<tool_call>{expected_calls}</tool_call>")[2]
    assert "teapot" in results and "7, 8" in results
    assert results.count("<|im_start|>user") == 1


async def test_the_template_is_plain_chatml_without_tools(create_provider):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    assert await render_prompt(create_provider(), messages) == (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    )


async def test_the_chat_template_option_overrides_the_default(create_provider, tmp_path):
    template_path = tmp_path / "custom.jinja"
    template_path.write_text("{% for message in messages %}[{{ message.content }}]{% endfor %}")
    provider = create_provider(chat_template=template_path)
    assert await render_prompt(provider, [{"role": "user", "content": "Hello"}]) == "[Hello]"

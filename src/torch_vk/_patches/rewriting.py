"""The last resort of a patch, where a choice of device lies in the middle of a function, out of a wrapper's reach.

The function is compiled again from its source, with its tests of devices put to `choice`. Unlike a replacement, that
keeps the library's own rules, such as those for a user who asks for the CPU, in whichever version is installed.
"""

import __future__

import ast
import inspect
import logging
import re
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch_vk import vk
from torch_vk._imports import when_any_imported
from torch_vk._patches import choice


def take_cuda_branches(*members: Any, unreached: tuple[str, ...] = ()) -> None:
    """Makes functions or properties that choose among a fixed list of devices do for "vk" what they do for CUDA.

    A "vk" device then passes their tests for "cuda". While `choice.takes_vk()`, they also get "vk" for "cuda",
    `torch.vk` for `torch.cuda`, and Gloo for NCCL. It raises, and changes none of them, if one does not mention CUDA or
    uses a name that `torch.vk` lacks, other than those that the patch knows to be `unreached`.
    """
    _rewrite(members, _CudaBranches(unreached))


def take_float32_branches(*members: Any) -> None:
    """Makes functions that avoid float64 on Apple's "mps" avoid it on a "vk" device that has none."""
    _rewrite(members, _Float32Branches())


def throughout(package: ModuleType, rewrite: Callable[[Any], None], wanted: Callable[[set[str]], bool]) -> None:
    """Rewrites each function of a package that is `wanted` by the names and strings in it, as its module is imported.

    One that the rewriting does not fit stays as it is.
    """

    def adapt(module: ModuleType) -> None:
        for function in _functions_of(module):
            try:
                if wanted(_mentions(function.__code__)):
                    rewrite(function)
            except Exception as error:
                logging.getLogger("torch_vk").debug("%s stays as it is: %s", function.__qualname__, error)

    when_any_imported(package.__name__, adapt)


def _functions_of(module: ModuleType) -> Iterator[FunctionType]:
    """The functions, methods and properties that a module defines. It touches no attribute, which might be lazy."""
    members = list(vars(module).values())
    classes = [member for member in members if issubclass(type(member), type)]
    members += [
        member for kind in classes if vars(kind).get("__module__") == module.__name__ for member in vars(kind).values()
    ]
    defined = (member for member in members if type(member) in (FunctionType, property, staticmethod, classmethod))
    for function in dict.fromkeys(map(_function_behind, defined)):
        if type(function) is FunctionType and function.__globals__ is vars(module):
            yield function


def _mentions(code: CodeType) -> set[str]:
    found = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found |= _mentions(constant)
        else:
            values = constant if isinstance(constant, tuple | frozenset) else (constant,)
            found.update(value for value in values if isinstance(value, str))
    return found


def _ask(question: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name("_torch_vk", ast.Load()), question, ast.Load()), list(arguments), [])


def _is_text(node: ast.AST, pattern: str) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str) and bool(re.fullmatch(pattern, node.value))


def _lists(node: ast.AST, pattern: str) -> bool:
    """Whether it is such a string, or a tuple, list or set that holds one."""
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return any(_is_text(item, pattern) for item in items)


def _calls(node: ast.AST, pattern: str) -> bool:
    return isinstance(node, ast.Call) and bool(re.fullmatch(pattern, ast.unparse(node.func)))


class _Rules(ast.NodeTransformer):
    subject: str

    def prologue(self, parameters: list[str]) -> list[ast.stmt]:
        return []

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # A pattern cannot hold a call.


class _CudaBranches(_Rules):
    subject = "CUDA"
    _DEVICE = r"cuda(:\d*)?"

    def __init__(self, unreached: tuple[str, ...]) -> None:
        self._unreached = unreached

    def prologue(self, parameters: list[str]) -> list[ast.stmt]:
        if "device" not in parameters:
            return []
        return [ast.Assign([ast.Name("device", ast.Store())], _ask("device_argument", ast.Name("device", ast.Load())))]

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not _lists(node.comparators[0], self._DEVICE):
            return self.generic_visit(node)
        return ast.Compare(_ask("as_cuda", self.visit(node.left)), node.ops, node.comparators)

    def visit_List(self, node: ast.List | ast.Tuple | ast.Set) -> ast.AST:
        if _lists(node, "cuda") and _lists(node, "cpu|xpu|mps|npu"):  # The devices that the library knows.
            node.elts.append(ast.Constant("vk"))
            return node
        return self.generic_visit(node)

    visit_Tuple = visit_Set = visit_List

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return _ask("instead_of_cuda", node) if _is_text(node, f"{self._DEVICE}|CUDA|nccl") else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        node.values = [part if isinstance(part, ast.Constant) else self.visit(part) for part in node.values]
        return _ask("instead_of_cuda", node) if node.values and _is_text(node.values[0], "cuda:") else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if re.search(r"\b(backends|version)\.cuda\b", ast.unparse(node)) or not isinstance(node.ctx, ast.Load):
            return node
        if isinstance(node.value, ast.Attribute) and node.value.attr == "cuda" and not hasattr(vk, node.attr):
            if node.attr in self._unreached:
                return node
            raise LookupError(f"it uses torch.cuda.{node.attr}, which torch.vk lacks")
        self.generic_visit(node)
        if node.attr != "cuda":
            return node
        name = _ask("instead_of_cuda", ast.Constant("cuda"))
        return ast.Call(ast.Name("getattr", ast.Load()), [node.value, name], [])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _calls(node, r"is_(torch_)?cuda_available"):
            return ast.BoolOp(ast.Or(), [_ask("takes_vk"), node])
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST:
        # A program on such a machine has imported torch-vk itself, so it wants "vk" though these come first.
        if _calls(node.test, r"is_(torch_)?(mps|xpu)_available|torch\.(backends\.)?(mps|xpu)\.is_available"):
            node.test = ast.BoolOp(ast.And(), [node.test, ast.UnaryOp(ast.Not(), _ask("takes_vk"))])
        return self.generic_visit(node)


class _Float32Branches(_Rules):
    subject = "MPS"

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if _lists(node.comparators[0], "mps"):
            node.left = _ask("as_mps", node.left)
        elif _is_text(node.left, "mps"):
            node.comparators[0] = _ask("as_mps", node.comparators[0])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _calls(node, r"is_(torch_)?mps_available|torch\.(backends\.)?mps\.is_available"):
            return ast.BoolOp(ast.Or(), [node, _ask("lacks_float64")])
        self.generic_visit(node)
        method = node.func
        if isinstance(method, ast.Attribute) and method.attr == "startswith" and _lists(node.args[0], "mps"):
            method.value = _ask("as_mps", method.value)
        return node


def _function_behind(member: Any) -> Any:
    return inspect.unwrap(getattr(member, "fget", None) or getattr(member, "func", member))


def _rewrite(members: tuple[Any, ...], rules: _Rules) -> None:
    functions = [_function_behind(member) for member in members]
    # The source knows nothing of an earlier rewriting, so its rules are applied again.
    all_rules = [getattr(function, "_torch_vk_rules", {}) | {rules.subject: rules} for function in functions]
    codes = list(map(_compile, functions, all_rules))
    for function, code, applied in zip(functions, codes, all_rules, strict=True):
        function.__globals__["_torch_vk"] = choice
        function.__code__, function._torch_vk_rules = code, applied


def _compile(function: FunctionType, all_rules: dict[str, _Rules]) -> CodeType:
    code = function.__code__
    lines, first_line = inspect.getsourcelines(code)
    indented = lines[0][0].isspace()
    tree = ast.increment_lineno(ast.parse("if 1:\n" * indented + "".join(lines)), first_line - 1 - indented)
    definition = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    for rules in all_rules.values():
        before = ast.dump(definition)
        definition.body = [rules.visit(statement) for statement in definition.body]
        if ast.dump(definition) == before:
            raise LookupError(f"{code.co_name} has no branch for {rules.subject}")
        definition.body[:0] = rules.prologue(inspect.getargs(code).args)

    # Scopes like the original's, so that its private names and the variables that it closes over stay the same.
    owner = (["_", *re.findall(r"(\w+)\.(?!<locals>)", function.__qualname__)])[-1]
    own_name = "pass" if code.co_name in code.co_freevars else f"global {code.co_name}"
    scopes: Any = ast.parse(f"class {owner}:\n def _scope({', '.join(code.co_freevars)}): {own_name}")
    scopes.body[0].body[0].body.append(definition)
    flags = code.co_flags & __future__.annotations.compiler_flag
    compiled = compile(ast.fix_missing_locations(scopes), code.co_filename, "exec", flags, dont_inherit=True)
    return next(inner for inner in _nested(compiled) if inner.co_name == code.co_name)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)

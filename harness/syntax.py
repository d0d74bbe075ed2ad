"""Translates the language into Python. It shares nothing with the compiler, so that the two check each other."""

import ast
import copy
import keyword
import re
from collections.abc import Iterator
from types import CodeType

TOKEN = re.compile(r"""#[^\n]*|"[^"\n]*"|'[^'\n]*'|(?:torch|F|np|math|autograd)\.(?=[a-z])|\w+|.""", re.S)
MODULE_PREFIXES = ("torch.", "F.", "np.", "math.", "autograd.")
SUBMODULES = {"special": "special", "linalg": "linalg", "nn.functional": "F"}
HEADER = re.compile(r"\s*(fusion|def|if|elif|else|for)\b")
SHARED_KEYWORDS = {"and", "or", "not", "if", "elif", "else", "for", "in", "def", "return", "import"}
SHARED_KEYWORDS |= {"is", "True", "False", "None"}


def python_name(name: str) -> str:
    return name + "__" if keyword.iskeyword(name) and name not in SHARED_KEYWORDS else name


def user_name(name: str) -> str:
    stem = name.removesuffix("__")
    return stem if keyword.iskeyword(stem) else name


def statements(text: str) -> Iterator[tuple[int, str]]:
    """Each statement, block header and comment on one line, with the number of blocks around it."""
    line, brackets, depth = "", 0, 0
    for token in TOKEN.findall(text + "\n"):
        if token in MODULE_PREFIXES:
            continue
        brackets += (token in ("(", "[")) - (token in (")", "]"))
        if token.startswith("#"):
            yield depth, token
        elif token in ("{", "}", ";") or (token == "\n" and not brackets and not HEADER.match(line)):
            if line.strip():
                yield depth, line.strip()
            line, depth = "", depth + (token == "{") - (token == "}")
        else:
            line += " " if token == "\n" else python_name(token)


def python_line(depth: int, statement: str) -> str:
    statement = re.sub(r"^const\s+", "", re.sub(r"^else\s+if\b", "elif", statement))
    indent = " " * depth
    return f"{indent}{statement}:\n{indent} pass\n" if HEADER.match(statement) else f"{indent}{statement}\n"


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for match in re.finditer(rf"[(\[)\]]|{separator}", text):
        depth += (match[0] in ("(", "[")) - (match[0] in (")", "]"))
        if depth == 0 and match[0] not in (")", "]"):
            parts.append(text[start : match.start()])
            start = match.end()
    return [part.strip() for part in [*parts, text[start:]] if part.strip()]


class ToCalls(ast.NodeTransformer):
    """Makes everything a call: `fn_name` for a function, `op_name` for syntax.

    An update assigns what its call gives, so that it also works over a library whose arrays cannot change.
    """

    def call(self, name: str, *args: ast.expr) -> ast.Call:
        return ast.Call(ast.Name(f"op_{name.lower()}", ast.Load()), [self.visit(arg) for arg in args], [])

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.name = f"fn_{node.name}"
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Attribute) and (module := SUBMODULES.get(ast.unparse(node.func.value))):
            node.func = ast.Name(f"{module}_{node.func.attr}", ast.Load())
        if isinstance(node.func, ast.Attribute):
            node.args.insert(0, node.func.value)
            node.func = ast.Name(node.func.attr, ast.Load())
        node.func = ast.Name(f"fn_{ast.unparse(node.func)}", ast.Load())
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self.call(node.attr, node.value)

    def visit_Slice(self, node: ast.Slice) -> ast.AST:
        return self.call("slice", *(part or ast.Constant(None) for part in (node.lower, node.upper, node.step)))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return self.call("getitem", node.value, node.slice)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self.call("invert", node.operand) if isinstance(node.op, ast.Invert) else self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return self.call(type(node.op).__name__, node.left, node.right)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 or isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return self.generic_visit(node)
        return self.call(type(node.ops[0]).__name__, node.left, node.comparators[0])

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        new = ast.BinOp(old, node.op, node.value)
        if isinstance(node.target, ast.Subscript):
            return self.visit_Assign(ast.Assign([node.target], new))
        return ast.Assign([node.target], self.call("update", copy.deepcopy(old), new))

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target = node.targets[0]
        if not isinstance(target, ast.Subscript):
            return self.generic_visit(node)
        name = ast.Name(target.value.id if isinstance(target.value, ast.Name) else "__updated", ast.Store())
        return ast.Assign([name], self.call("setitem", target.value, target.slice, node.value))


def compile_python(source: str, filename: str) -> CodeType:
    tree = ast.fix_missing_locations(ToCalls().visit(ast.parse(source)))
    return compile(tree, filename, "exec")

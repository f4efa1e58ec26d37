"""Random queries whose results SQL defines. Each comes with whether its order counts."""


def whole(table):
    return f"SELECT {table.names} FROM {table.name}", False


def _filtered(table, _):
    key = table.any_key()
    return f"SELECT {table.names} FROM {table.source(key)} WHERE {table.condition(key)}", False


def _covered(table, _):
    key = table.any_key()
    names = ", ".join(column.name for column in (key.columns if key else table.columns[:1]))
    return f"SELECT {names} FROM {table.source(key)} WHERE {table.condition(key)}", False


def _ordered(table, _):
    """By an index's parts alone, so that it needs no sort. Rows that tie look alike."""
    random, key = table.random, table.any_key() or table.new_key()
    parts, is_backward = key.parts[: random.randint(1, len(key.parts))], random.random() < 0.5
    order = ", ".join(it.column.name + " DESC" * (it.is_descending != is_backward) for it in parts)
    shown = ", ".join(part.column.type.canonical(part.column.name) for part in parts)
    where = random.choice(("", f" WHERE {table.condition(key)}"))
    limit = random.choice(("", " LIMIT 1", " LIMIT 7", " LIMIT 5, 20"))
    source = table.source(key if key in table.keys else None)
    return f"SELECT {shown} FROM {source}{where} ORDER BY {order}{limit}", True


def _sorted(table, _):
    key = table.any_key()
    source = f"{table.source(key)} WHERE {table.condition(key)}"
    return f"SELECT {table.names} FROM {source} ORDER BY n DESC LIMIT 9", True


def _by_id(table, _):
    order = ("id" if table.id_key else "n") + table.random.choice(("", " DESC"))
    return f"SELECT n FROM {table.name} ORDER BY {order}", True


def _counted(table, _):
    key = table.any_key()
    where = table.random.choice(("", f" WHERE {table.condition(key)}"))
    return f"SELECT COUNT(*) FROM {table.source(key)}{where}", False


def _extreme(table, _):
    random, key = table.random, table.any_key()
    *equal, last = key.columns[: random.randint(1, 2)] if key else table.columns[:1]
    where = "".join(f" WHERE {column.name} = {column.type.value(random)}" for column in equal)
    extreme = f"{random.choice(('MIN', 'MAX'))}({last.name})" if last.type.has_ranges else None
    shown = last.type.canonical(extreme) if extreme else f"COUNT(DISTINCT {last.name})"
    return f"SELECT {shown} FROM {table.name}{where}", False


def _grouped(table, _):
    random, key = table.random, table.any_key()
    first, *rest = key.columns if key else random.sample(table.columns, 2)
    choices = [[], ["COUNT(*)", "BIT_XOR(n)"]]
    choices += [[f"SUM({column.name})"] for column in table.columns if column.type.is_exact_number]
    choices += [
        [column.type.canonical(f"{function}({column.name})") for function in ("MIN", "MAX")]
        for column in rest[:1]
        if column.type.has_ranges
    ]
    shown = ", ".join([first.type.canonical(first.name), *random.choice(choices)])
    return f"SELECT {shown} FROM {table.source(key)} GROUP BY {first.name}", False


def _joined(table, other):
    random, key = table.random, other.any_key()
    inner = key.columns[0] if key else random.choice(other.columns)
    alike = [column for column in table.columns if column.type is inner.type]
    table, outer = (table, random.choice(alike)) if alike else (other, inner)
    match = f"a.{outer.name} {random.choice(('=', '=', '<=>'))} b.{inner.name}"
    where, source = table.condition(table.any_key(), "a."), other.source(key, "b")
    if random.random() < 0.3:
        exists = f"{random.choice(('', 'NOT '))}EXISTS (SELECT 1 FROM {source} WHERE {match})"
        return f"SELECT a.n FROM {table.name} a WHERE ({where}) AND {exists}", False
    join = f"{random.choice(('JOIN', 'LEFT JOIN', 'STRAIGHT_JOIN'))} {source} ON {match}"
    shown = "COUNT(*), SUM(CRC32(CONCAT_WS(' ', a.n, b.n)))"
    return f"SELECT {shown} FROM {table.name} a {join} WHERE {where}", False


_KINDS = {
    _filtered: 5,
    _covered: 2,
    _ordered: 5,
    _sorted: 1,
    _by_id: 1,
    _counted: 2,
    _extreme: 2,
    _grouped: 2,
    _joined: 3,
}


def any_query(table, other):
    (kind,) = table.random.choices(list(_KINDS), list(_KINDS.values()))
    query, is_ordered = kind(table, other)
    lock = table.random.choice(("",) * 8 + (" FOR UPDATE", " LOCK IN SHARE MODE"))
    return query + lock, is_ordered

"""Prints a day at the shop, one statement to a line."""

import random

pick = random.Random(2).randint


def sql(*statements: str) -> None:
    for statement in statements:
        print(" ".join(statement.split()))


for purchase in range(3001, 4801):
    customer, depot = pick(1, 9000), pick(1, 4)
    sql(
        "begin",
        f"select name, region, owed from customer where id = {customer} for update",
        f"insert into purchase values ({purchase}, {customer}, '2025-{pick(1, 12):02}-{pick(1, 28):02}')",
    )
    for position in range(pick(1, 4)):
        item, quantity = pick(1, 5000), pick(1, 9)
        sql(
            f"""update stock set quantity = case when quantity > 20 then quantity - {quantity} else quantity + 70 end
                where depot = {depot} and item = {item}""",
            f"""insert into line select {purchase}, {position}, id, {quantity}, price * {quantity}
                from item where id = {item} returning total""",
        )
    sql(
        f"""update customer set owed = owed + (select sum(total) from line where purchase = {purchase})
            where id = {customer}""",
        f"delete from basket where customer = {customer}",
        "rollback" if purchase % 50 == 0 else "commit",
        f"select id, owed from customer where name = 'name {pick(0, 2999)}' order by id",
    )
    if purchase % 2 == 0:
        sql(f"""insert into basket values ({pick(1, 300)}, {pick(1, 8)}, 1)
                on conflict (customer, item) do update set quantity = basket.quantity + excluded.quantity""")
    if purchase % 4 == 0:
        sql(f"""select p.id, p.placed, i.title, l.total from purchase p join line l on l.purchase = p.id
                join item i on i.id = l.item where p.customer = {customer} order by p.id desc, l.position limit 10""")
    if purchase % 10 == 0:
        sql(
            f"update purchase set shipped = true where id between {purchase - 9} and {purchase} and not shipped",
            f"""select count(distinct s.item) from line l join stock s using (item)
                where l.purchase between {purchase - 20} and {purchase} and s.depot = {depot} and s.quantity < 40""",
        )
    if purchase % 150 == 0:
        sql(f"""select c.region, i.kind, sum(l.total), min(p.placed) from line l join purchase p on p.id = l.purchase
                join customer c on c.id = p.customer join item i on i.id = l.item
                where c.region in ({pick(0, 5)}, {pick(6, 11)}) group by 1, 2 order by 3 desc, 1, 2 limit 10""")
sql("select count(*), sum(total) from line", "select sum(quantity) from stock")

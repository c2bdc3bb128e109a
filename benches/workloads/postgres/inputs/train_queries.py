"""Prints a day at the bank, one statement to a line."""

import random

pick = random.Random(1).randint


def sql(*statements: str) -> None:
    for statement in statements:
        print(" ".join(statement.split()))


for turn in range(3200):
    account, teller, amount = pick(1, 20000), pick(1, 200), pick(1, 90000) / 100 * (-1) ** turn
    sql(
        "begin",
        f"update account set balance = balance + {amount} where id = {account}",
        f"select owner, balance from account where id = {account}",
        f"update teller set balance = balance + {int(amount)} where id = {teller} returning branch",
        f"update branch set balance = balance + {int(amount)} where id = {1 + teller % 20}",
        f"""insert into history (teller, account, amount, made, memo)
            values ({teller}, {account}, {amount}, '2024-03-{pick(1, 28):02} 10:{turn % 60:02}', 'slip {turn}')""",
        "rollback" if turn % 40 == 0 else "commit",
    )
    if turn % 3 == 0:
        sql(
            f"""select a.id, a.balance, b.city from account a join branch b on b.id = a.branch
                where a.owner = 'owner {pick(0, 4999)}' order by a.id""",
            f"""insert into card values ('card-{pick(1, 3000)}', {account})
                on conflict (number) do update set uses = card.uses + 1""",
        )
    if turn % 7 == 0:
        sql(
            f"select amount, made, coalesce(memo, '') from history where account = {account} order by id desc limit 5",
            f"delete from history where id = {pick(1, 5000)}",
        )
    if turn % 10 == 0:
        sql(f"""select b.city, count(*), sum(a.balance), max(a.opened) from account a join branch b on b.id = a.branch
                where a.id between {account} and {account + 80} group by 1 order by 1 limit 4""")
    if turn % 25 == 0:
        sql(f"""select a.id, count(h.id), round(avg(h.amount), 2) from account a left join history h on h.account = a.id
                where a.id between {account} and {account + 30}
                and not exists (select from card c where c.account = a.id) group by 1 order by 2 desc, 1 limit 5""")
    if turn % 250 == 0:
        sql(f"""select t.branch, sum(h.amount), rank() over (order by sum(h.amount) desc)
                from history h join teller t on t.id = h.teller join account a on a.id = h.account
                where a.owner like 'owner {pick(1, 4)}%' group by 1 having count(*) > 2 order by 1""")
sql("select count(*), sum(balance) from account")

%token <int> NUMBER
%token PLUS TIMES OPEN CLOSE COMMA END
%left PLUS
%left TIMES
%start <int list> main
%%
main: all = separated_list(COMMA, sum) END { all }
sum:
  | n = NUMBER { n }
  | OPEN inner = sum CLOSE { inner }
  | a = sum PLUS b = sum { a + b }
  | a = sum TIMES b = sum { a * b }

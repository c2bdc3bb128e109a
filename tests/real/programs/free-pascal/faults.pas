{ Raises and catches an exception. With an argument, also takes faults, which the runtime raises as exceptions. }
{$mode objfpc}
uses SysUtils;

procedure Attempt(Kind: Integer);
begin
  try
    case Kind of
      0: WriteLn(StrToInt('x'));
      1: WriteLn(PInteger(PtrUInt(Kind))^);
      2: WriteLn(1 div (ParamCount - 1));
      3: Move(PByte(PtrUInt(Kind))^, Kind, SizeOf(Kind));
    end;
  except
    on Error: Exception do WriteLn(Format('%s, %.2f', [Error.ClassName, Kind / 3]));
  end;
end;

var
  Kind: Integer;
begin
  for Kind := 0 to 3 * ParamCount do
    Attempt(Kind);
end.

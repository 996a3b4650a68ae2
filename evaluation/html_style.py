"""The style sheet of every HTML report, for a screen and for paper."""

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2528; background: #fff; max-width: 1060px;
       margin: 2.4em auto; padding: 0 1.2em; overflow-wrap: break-word; print-color-adjust: exact }
h1 { font-size: 2em; line-height: 1.25; margin: 0 0 .2em; color: #173f2a }
h2 { font-size: 1.25em; margin: 1.8em 0 .5em; padding-bottom: .2em; color: #173f2a;
     border-bottom: 2px solid #2b7a4b }
h3 { font-size: 1.05em; margin: 1.5em 0 .3em }
h4 { font-size: .9em; margin: 1.2em 0 0 }
h1, h2, h3, h4, p:has(+ .table) { break-after: avoid }
p, li { max-width: 60em }
ul { padding-left: 1.2em }
li { margin: .35em 0; break-inside: avoid }
.note { color: #5a6469; font-size: .9em; margin: .5em 0; break-before: avoid }
h1 + .note { font-size: 1em; margin: 0; max-width: none }
.alert { background: #fff4e0; border-left: 4px solid #d98200; padding: .6em .9em; max-width: none }

.key-figures { display: flex; gap: .8em; margin: 1.3em 0 }
.key-figures div { flex: 1; background: #eff5f1; padding: .6em .9em; border-radius: 4px }
.key-figures strong { display: block; font-size: 1.6em; color: #173f2a }
.key-figures span { display: block; line-height: 1.35; font-size: .87em; color: #3d474c }

img { display: block; max-width: 100% }
figure { margin: .8em 0; break-inside: avoid }
figcaption { font-weight: 600 }
.row { display: flex; flex-wrap: wrap; gap: 0 1.5em; align-items: flex-start; break-inside: avoid }
.row > figure { min-width: 0 }
.row > .key { flex: 1 1 9em; margin-top: 1.2em; display: block }
.row:has(> figure + figure) { flex-wrap: nowrap }
.key { list-style: none; padding: 0; margin: .3em 0; font-size: .9em; display: flex;
       flex-wrap: wrap; gap: 0 1.2em; break-inside: avoid }
.key li { margin: 0; padding: .1em 0 .1em 1.45em; min-width: 0 }
.key:has(li:nth-child(12)) { display: block; columns: 17em; flex-basis: 100%; margin-top: 0 }
.key:has(li:nth-child(25)), .row:has(li:nth-child(25)) { display: block; break-inside: auto }
.swatch { float: left; width: .85em; height: .85em; margin: .3em 0 0 -1.45em;
          border: 1px solid #0004; border-radius: 2px }

.table { overflow-x: auto; margin: .6em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
table:not(:has(tr:nth-child(22))), tr { break-inside: avoid }
th, td { padding: .25em .7em; border-bottom: 1px solid #dde1e3 }
thead th { font-size: .92em; color: #3d474c; border-bottom-color: #8a9499 }
thead th, tr:first-child th { white-space: normal !important; vertical-align: bottom }
th:first-child, td:first-child { padding-left: 0; overflow-wrap: anywhere; min-width: 7em }
tfoot { display: table-row-group; font-weight: 600 }

.plain { font-size: .9em }
.plain :is(th, td) { overflow-wrap: anywhere }
.plain th { min-width: 5.2em }

.compact { font-size: .9em; min-width: 60% }
.compact th, .compact td { padding: .25em .6em; text-align: right; white-space: nowrap }
.compact .text { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 7em }
.compact .text:first-child { padding-left: 0 }
.compact td + .text, .compact th + .text { padding-left: 1.4em }
.compact td.text:has(.swatch) { padding-left: 1.45em }
.compact:has(.bar) { width: 100% }
.compact td:has(.bar) { width: 18% }
.bar { display: block; width: 100%; height: .9em; overflow: visible }
.bar path { stroke: #1f2528; stroke-width: 1.2; vector-effect: non-scaling-stroke }

.matrix { font-size: .85em }
.matrix th, .matrix td { text-align: right; padding: .2em .5em }
.matrix th { overflow-wrap: anywhere; min-width: 4.5em }
.matrix th + th { width: 11em }
.matrix tr > :first-child { text-align: left; min-width: 9em; max-width: 38em }
.matrix tbody th { font-weight: 400 }
.matrix.numbered :is(td, th + th) { text-align: center; padding: .2em 0; width: 2.5em;
                                    min-width: 1.9em; white-space: nowrap !important }

@page { margin: 14mm; @bottom-right { content: counter(page); font: 8pt system-ui, sans-serif } }
@media print {
  body { font-size: 9pt; margin: 0; padding: 0 }
  h2 { margin-top: 1.2em }
  img { zoom: .66 }
  .table { overflow: visible }
  .matrix { font-size: .8em }
}
"""
